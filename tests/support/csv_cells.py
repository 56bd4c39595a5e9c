"""Makes seeded CSV cells and files, ordinary and odd, for tests that compare two ways to read."""

from tfshard.sources.csv import words

EDGES = (0, 1, 999, 1000, 2**24, 2**25, 2**31, 2**53, 2**54, 10**18, 9223 * 10**15, 2**63, 2**64)
ODD_CELLS = (
    *(*words.NULL_WORDS, *words.PLACEHOLDERS, "", " ", "inf", "-Infinity", "0x1F", "1_0", "--1"),
    *("true", "FALSE", "yes", "N", "wahr", "$5", "12%", "[1, 2]", "1 000", "1,234,567", "1.2.3"),
    *("\u22125", "café", 'say "hi"', '"', "a\nb", "a\r\nb", "\ufeffx", "1\0", "\0", "e", "e5"),
    *("-999", "01/02/2024", "13/02/2024", "2024-01-15 10", "2024-01-15 10:00-11:00", "9" * 60),
)


def digits(random, count):
    return "".join(random.choices(random.choice(["0123456789", "0123456789", "0", "09"]), k=count))


def number(random):
    """Returns something like a number, with every part in every length that matters."""
    whole = digits(random, random.choice([0, 1, 1, 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 19, 20]))
    if random.random() < 0.3:
        whole = str(abs(random.choice(EDGES) + random.randint(-2, 2)))
    text = random.choice(["", "", "", "-", "-", "+"]) + whole
    if random.random() < 0.6:
        count = random.choice([0, 1, 2, 3, 3, 4, 7, 8, 9, 15, 16, 17, 19, 20, 28])
        text += random.choice("...,") + digits(random, count)
    if random.random() < 0.25:
        sign = random.choice(["", "-", "-", "+"])
        text += random.choice("eE") + sign + digits(random, random.choice([0, 1, 1, 2, 2, 3]))
    return text


def timestamp(random):
    """Returns something like an ISO date, often one at a limit or just past it."""

    def part(*choices):
        return f"{random.choice(choices):02}"

    year = part(1, 1499, 1599, 1600, 1900, 2000, 2023, 2024, 2024, 2100, 2199, 2200, 2300, 4567)
    text = f"{year}-{part(0, 1, 2, 2, 4, 12, 13)}-{part(0, 1, 15, 28, 29, 29, 30, 31, 32)}"
    if random.random() < 0.7:
        text += random.choice("TT  t_") + part(0, 9, 12, 23, 24)
        text += "".join(":" + part(0, 1, 30, 59, 60) for _ in range(random.choice([1, 2, 2, 2])))
        if random.random() < 0.5:
            fraction = digits(random, random.choice([0, 1, 3, 6, 9]))
            text += "." + fraction.ljust(random.choice([0, 0, 6, 9, 10]), "0")
        text += random.choice(["", "", "", "Z", "z", "+01:00", "-0530", "-05", "+25:00", " ", "+x"])
    return text


def odd_cell(random):
    cell = random.choice([number, number, timestamp, lambda r: r.choice(ODD_CELLS)])(random)
    return random.choice([" {}", "{} ", *["{}"] * 20]).format(cell)


ORDINARY = (
    lambda random: str(random.randrange(-(10 ** random.randint(1, 18)), 10**6)),
    lambda random: str(random.randrange(1000)),
    lambda random: f"{random.randrange(2**26)}.0",
    lambda random: repr(random.gauss(0, 1) * 10 ** random.randint(-9, 9)),
    lambda random: f"{random.uniform(1, 999):.3f}",
    lambda random: f"{random.uniform(0, 99):.2f}".replace(".", ","),
    lambda random: f"{random.gauss(0, 1):.18e}",
    lambda random: f"{random.randrange(10**5):05}",
    lambda random: f"2024-{random.randint(1, 12):02}-{random.randint(1, 28):02}",
    lambda random: f"2024-02-29T10:{random.randrange(60):02}:00.{random.randrange(1000):03}Z",
    lambda random: random.choice(["true", "false"]),
    lambda random: random.choice(["red", "green", "a longer, quoted one", 'an "inner" quote']),
    lambda random: "",
)


def table_text(random, delimiter, quote):
    """Returns a file of ordinary columns, some of which have gaps and odd cells."""
    width, rows = random.randint(1, 6), random.choice([1, 3, 30, 200])
    columns = []
    for _ in range(width):
        ordinary, gap = random.choice(ORDINARY), random.choice(["", "", "NA", "NaN", "-999"])
        odd_share, gap_share = random.choice([0, 0, 1 / rows, 0.1]), random.choice([0, 0.1])
        shares = (odd_share, gap_share, 1)
        makers = random.choices([odd_cell, lambda _, gap=gap: gap, ordinary], shares, k=rows)
        columns.append([make(random) for make in makers])
    quoted_share, end = random.choice([0, 0.1, 1]), random.choice(["\n", "\n", "\r\n", "\r"])

    def written(cell):
        needs_quotes = any(mark in cell for mark in f"{delimiter}{quote}\r\n")
        if quote and (needs_quotes or random.random() < quoted_share):
            return quote + cell.replace(quote, 2 * quote) + quote
        return cell

    joint = delimiter + random.choice(["", "", "", "", " "])
    lines = [joint.join(map(written, row)) for row in zip(*columns, strict=True)]
    if random.random() < 0.3:
        line = random.choice(lines)
        odd_lines = ["", delimiter, line + delimiter, line + delimiter + "x", line + '5" x']
        lines.insert(random.randrange(rows + 1), random.choice(odd_lines))
    return end.join([joint.join("abcdef"[:width]), *lines]) + random.choice([end, ""])
