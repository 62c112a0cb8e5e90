"""The AEWGAN paper's table on its own data, scored in two ways."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from imblearn.over_sampling import SMOTE, BorderlineSMOTE, RandomOverSampler
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_fscore_support, roc_auc_score
from sklearn.svm import SVC
from torch import Tensor
from torch.nn.functional import softplus

from benchmarks.datasets import labelled_table
from benchmarks.records import Records, markdown, options
from waferscreen_model.networks.autoencoder import Autoencoder
from waferscreen_model.networks.wgan import Wgan
from waferscreen_model.training.known_failures.classifier import margins
from waferscreen_model.training.known_failures.oversampling import oversample
from waferscreen_model.training.optimizer import Hardware, infer, optimize
from waferscreen_model.training.presets import DEFAULT
from waferscreen_model.wafer import Doubles, Floats, Indices, Mask

LABELLED_FAILURES = 30

CLASSIFIERS = {
    "LR": partial(LogisticRegression, max_iter=500),
    "SVM": SVC,
    "RF": partial(RandomForestClassifier, 50, random_state=0),
}


class Gan(Wgan):
    """The original game, with the generator's non-saturating loss."""

    critic_steps = 1

    def critic_loss(self, real: Tensor, generated: Tensor) -> Tensor:
        return softplus(-self.critic(real)).mean() + softplus(self.critic(generated)).mean()

    def generator_loss(self, generated: Tensor) -> Tensor:
        return softplus(-self.critic(generated)).mean()

    def constrain(self) -> None:
        pass


def _resampled(sampler: type, healthy: Floats, failures: Floats, seed: int) -> Floats:
    labels = np.repeat((0, 1), (len(healthy), len(failures)))
    rows, labels = sampler(random_state=seed).fit_resample(np.concatenate((healthy, failures)), labels)
    return rows[labels == 1]


SAMPLERS: dict[str, Callable[[Floats, Floats, int], Floats]] = {
    "none": lambda _, failures, __: failures,
    "random": partial(_resampled, RandomOverSampler),
    "SMOTE": partial(_resampled, SMOTE),
    "Borderline-SMOTE": partial(_resampled, BorderlineSMOTE),
    "GAN": lambda healthy, failures, _: oversample(failures, len(healthy), Gan),
    "AEWGAN": lambda healthy, failures, _: oversample(failures, len(healthy)),
}


def ucr_rows(bad: Mask, seed: int) -> tuple[Indices, Indices, Indices]:
    """Half of the healthy rows, the labelled failures, and all other rows."""
    rng = np.random.default_rng(seed)
    healthy = rng.permutation(np.flatnonzero(~bad))[: (~bad).sum() // 2]
    failures = rng.permutation(np.flatnonzero(bad))[:LABELLED_FAILURES]
    return healthy, failures, np.setdiff1d(np.arange(len(bad)), np.r_[healthy, failures])


def figures(bad: Mask, called_bad: Mask, scores: Doubles) -> dict[str, float]:
    precision, recall, f, _ = precision_recall_fscore_support(bad, called_bad, average="binary", zero_division=0)
    return {"precision": precision, "recall": recall, "F": f, "AUC": roc_auc_score(bad, scores)}


def measure(seed: int) -> list[dict]:
    torch.manual_seed(seed)
    table, bad = labelled_table("ucr_wafer")
    healthy, failures, rest = ucr_rows(bad, seed)
    values = ((table - table.iloc[healthy].mean()) / table.iloc[healthy].std()).to_numpy(np.float32)
    autoencoder = Autoencoder(values.shape[1], DEFAULT.hidden, DEFAULT.latent)
    optimize("", autoencoder, autoencoder.loss, [values[healthy]], DEFAULT.autoencoder, Hardware(torch.device("cpu")))
    latent, rows = infer(autoencoder.encoder, values), []
    for sampler, sample in SAMPLERS.items():
        more = infer(autoencoder.encoder, sample(values[healthy], values[failures], seed).astype(np.float32))
        pool, labels = np.concatenate((latent[healthy], more)), np.repeat((False, True), (len(healthy), len(more)))
        order = np.random.default_rng(seed).permutation(len(pool))
        fitting, scoring = order[len(pool) // 3 :], order[: len(pool) // 3]
        protocols = {
            "after oversampling": (fitting, pool[scoring], labels[scoring]),
            "real held-out": (order, latent[rest], bad[rest]),
        }
        for protocol, (used, features, truth) in protocols.items():
            for name, make in CLASSIFIERS.items():
                fitted = make().fit(pool[used], labels[used])
                found = figures(truth, fitted.predict(features), margins(fitted, features))
                rows.append({"method": f"{sampler}, {name}", "protocol": protocol, **found})
    return rows


def main() -> None:
    records = Records(options(__doc__).parse_args().work / "aewgan.jsonl")
    torch.set_num_threads(1)
    for seed in range(5):
        records.measure(partial(measure, seed), seed=seed)
    table = records.table().drop(columns="seed").groupby(["protocol", "method"], sort=False).mean()
    sides = table.loc["after oversampling"].add_suffix(" (after)"), table.loc["real held-out"].add_suffix(" (real)")
    print(markdown(sides[0].join(sides[1])))


if __name__ == "__main__":
    main()
