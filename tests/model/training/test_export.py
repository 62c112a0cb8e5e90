import io

import pytest
import torch

from waferscreen_model.bundle.folder import read_bundle


@pytest.mark.parametrize(
    ("name", "inputs", "output"),
    [
        ("encoder", [(40, 7)], (7, 32)),
        ("decoder", [(7, 32)], (7, 40)),
        ("dit", [(7, 32), (7, 2)], (7,)),
        ("reverse", [(7, 32), (7, 2), (1,), (7, 32)], (7, 32)),
        ("size_encoder", [(40, 7)], (7, 16)),
        ("size_dit", [(7, 16), (7,)], (7,)),
    ],
)
def test_torchscript_runs_on_another_device_and_has_no_convolution_to_fall_to_tf32(bundle, name, inputs, output):
    module = torch.jit.load(io.BytesIO(read_bundle(bundle).files[f"{name}.pt"]))
    for part in module.modules():  # `to` refuses to move a loaded module's parameters to this one device
        for key, tensor in (*part.named_parameters(recurse=False), *part.named_buffers(recurse=False)):
            setattr(part, key, tensor.detach().to("meta"))
    result = module(*(torch.empty(shape, device="meta") for shape in inputs))
    assert (result.device.type, result.shape) == ("meta", output)
    assert not any(word in str(module.inlined_graph) for word in ('"cpu"', "aten::_convolution", "aten::conv"))
