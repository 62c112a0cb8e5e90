"""Uses the pages as a browser would, short of running their scripts."""

import csv
import html
import io
import re
from contextlib import contextmanager
from dataclasses import replace

from fastapi.testclient import TestClient

from tests.service.conftest import ADMIN_KEY

MARKUP = """<img src=x onerror=alert(1)><a href="/x">'%{y}&lt;</script>"""
ODD_LOT, ODD_WAFER = f"=cmd|' /C calc'!A0 ../{MARKUP}", f'@SUM(1)\\"/{MARKUP}'


def with_odd_names(wafer):
    """Markup, quotes, slashes and formulas in the lot's, the wafer's and every test's name and unit."""
    names = tuple(f"+{test}/{MARKUP}" for test in wafer.tests)
    specs = {name: replace(wafer.specs[test], unit=MARKUP) for name, test in zip(names, wafer.tests, strict=True)}
    return replace(wafer, lot_key=ODD_LOT, wf_key=ODD_WAFER, tests=names, specs=specs)


def die_page(die):
    return f"/wafers/{die['wafer_id']}/dies/{die['die_row']}"


class Visitor:
    def __init__(self, floor, **options):
        self.client = TestClient(floor.client.app, follow_redirects=False, **options)
        self.token = None

    def sign_in(self, key=ADMIN_KEY, **params):
        self.open("/sign-in")
        reply = self.client.post("/sign-in", params=params, data={"token": self.token, "key": key})
        if reply.is_redirect:
            self.open("/")
        return reply

    def open(self, path, expect=200, **params):
        reply = self.client.get(path, params=params or None, follow_redirects=True)
        assert reply.status_code == expect, reply.text[-1500:]
        if found := re.search(r'name="token" value="(.*?)"', reply.text):
            self.token = found[1]
        return reply.text

    def send(self, path, expect=303, files=None, **fields):
        reply = self.client.post(path, data={"token": self.token} | fields, files=files)
        assert reply.status_code == expect, reply.text[-1500:]
        return reply


def signed_in(floor, role=None, products=None):
    visitor = Visitor(floor)
    key = floor.key(role, role, products)["Authorization"].split()[1] if role else ADMIN_KEY
    assert visitor.sign_in(key).status_code == 303
    return visitor


def links(page):
    return [html.unescape(link) for link in re.findall(r'<a [^>]*href="(/.*?)"', page)]


def text_of(page):
    return " ".join(html.unescape(re.sub(r"(?s)<script.*?</script>|<.*?>", " ", page)).split())


def hidden_fields(page):
    """Of the page's last form, as a browser would send them."""
    fields = re.findall(r'(?s)<input type="hidden" name="(.*?)" value="(.*?)">', page.rpartition("<form")[2])
    return {name: [html.unescape(value) for other, value in fields if other == name] for name, _ in fields}


def csv_rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def drawn(page, chart):
    return page.wait_for_selector(f"#{chart}[data-drawn]")


@contextmanager
def redrawing(page, chart):
    drawn(page, chart).evaluate("chart => delete chart.dataset.drawn")
    yield
    drawn(page, chart)


def place_on_screen(page, x, y):
    return drawn(page, "map").evaluate(
        """(chart, [x, y]) => {
            const {xaxis, yaxis} = chart._fullLayout, box = chart.getBoundingClientRect();
            return [box.x + xaxis._offset + xaxis.l2p(x), box.y + yaxis._offset + yaxis.l2p(y)];
        }""",
        [x, y],
    )
