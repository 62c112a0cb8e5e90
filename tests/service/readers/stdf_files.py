"""Writes small STDF files, record by record."""

import struct

NO_COORDINATE = -32768


def text(value):
    data = value if isinstance(value, bytes) else value.encode()
    return bytes([len(data)]) + data


class Stdf:
    def __init__(
        self, order="<", lot="L1", part_type="CHIP", insertion="CP1", temperature="25", started=0, vur=False,
        program="program", sublot="", retest=b" ",
    ):  # fmt: skip
        self.order = order
        self.data = b""
        self.record(0, 10, bytes([1 if order == ">" else 2, 4]))
        if vur:
            self.record(0, 30, text("V4-2007"))
        texts = (lot, part_type, "node", "tester", program, "rev2", sublot, "", "", "", insertion, temperature)
        self.record(1, 10, self.pack("IIB3sHc", 0, started, 1, b"P%b " % retest, 0, b" ") + b"".join(map(text, texts)))

    def pack(self, codes, *values):
        return struct.pack(self.order + codes, *values)

    def record(self, kind, subtype, body):
        self.data += self.pack("HBB", len(body), kind, subtype) + body
        return self

    def wcr(self, flat=b"D", x=b"R", y=b"U", height=2.0, width=3.0, unit=3):
        return self.record(2, 30, self.pack("fffBchhcc", 200, height, width, unit, flat, 0, 0, x, y))

    def pmr(self, index, name):
        return self.record(1, 60, self.pack("HH", index, 0) + text("10.a6") + text("") + text(name))

    def hbr(self, number, verdict, site=255):
        return self.record(1, 40, self.pack("BBHIc", 1, site, number, 0, verdict) + text("bin"))

    def wir(self, wafer="01", head=1, started=0):
        return self.record(2, 10, self.pack("BBI", head, 255, started) + text(wafer))

    def wrr(self, wafer="", head=1):
        return self.record(2, 20, self.pack("BBI5I", head, 255, 0, *[0] * 5) + text(wafer))

    def pir(self, site=1, head=1):
        return self.record(5, 10, bytes([head, site]))

    def ptr(self, number, value, name=None, site=1, head=1, flags=0, parm=0, limits=None, opt=0, scale=3, extra=b""):
        body = self.pack("IBBBBf", number, head, site, flags, parm, value)
        if name is not None:
            body += text(name)
        if limits:
            low, high, unit = limits
            body += text("") + self.pack("Bbbbff", opt, scale, 3, 3, low, high) + text(unit)
        return self.record(15, 10, body + extra)

    def mpr(self, number, values, name="", pins=None, site=1, flags=0):
        count = len(values if pins is None else pins)
        body = self.pack("IBBBBHH", number, 1, site, flags, 0, count, len(values)) + bytes((count + 1) // 2)
        body += self.pack(f"{len(values)}f", *values) + text(name)
        if pins is not None:
            body += text("") + self.pack(f"Bbbbffff{count}H", 0, 0, 0, 0, -1, 9, 0, 0, *pins) + text("V")
        return self.record(15, 15, body)

    def prr(self, x=NO_COORDINATE, y=NO_COORDINATE, site=1, head=1, flags=0, hard_bin=1, part_id=""):
        fields = self.pack("BBBHHHhhI", head, site, flags, 0, hard_bin, hard_bin, x, y, 0)
        return self.record(5, 20, fields + text(part_id))

    def die(self, x=NO_COORDINATE, y=NO_COORDINATE, values=(), **closing):
        """A whole part whose tests are `1:t1`, `2:t2` and so on. None is a test that was not run."""
        socket = {name: closing[name] for name in ("site", "head") if name in closing}
        self.pir(**socket)
        for number, value in enumerate(values, 1):
            if value is not None:
                self.ptr(number, value, f"t{number}", **socket)
        return self.prr(x, y, **closing)

    def closed(self):
        return self.data + self.pack("HBBI", 4, 1, 20, 0)


def varied(order="<"):
    """A file with every record that is read."""
    file = Stdf(order, vur=True, started=1_700_000_000).wcr().pmr(1, "VDD").pmr(2, "SCK").hbr(5, b"F").wir("01")
    file.pir(0).pir(1).ptr(1, 0.5, "iddq", site=0, limits=(0, 1, "A")).ptr(1, 0.25)
    file.mpr(2, [1, 2], "leak", pins=[1, 2]).mpr(2, [3, 4], site=0).prr(1, -2).prr(2, -2, site=0, flags=8, hard_bin=5)
    return file.die(1, -2, [7], flags=2).wrr("01").wir("").die(0, 0, [1, 2]).wrr().die(part_id="9", flags=1).closed()
