"""Fuzzes the C core under AddressSanitizer and UBSan, from seeds that are made here.

    python tests/fuzz/run.py FOLDER [SECONDS] [TARGET]

runs clang's libFuzzer, and keeps its corpus and any failing input in FOLDER. Add that input to
FINDINGS once the fault is fixed. TARGET is `target`, for records and text, `parquet_target`,
`tar_target` or `digest_target`.
"""

import struct
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
CORE = HERE.parents[1] / "tfshard" / "codec" / "core"
FLAGS = ["-std=c11", "-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
FLAGS += [f"-I{CORE}", "-Werror"]  # so that a kernel's changed signature is not passed over
FILE, RECORDS, VALUE = range(3)
AS_IS, NARROW, FIXED, TEXT, TENSOR = 0, 2, 4, 8, 16

# Each after its number of rows, less one, times 4, plus its width, less one.
CSV_TEXTS = (
    (5, b'-12.50e-3,"a ""b"""\r\n0.12345678901234567,NA'),
    (2, b"2024-02-29,9007199254740993,2024-02-29T10:30:00.250+01:00"),
    (63 * 4, b"1\n22\n\n-333\n4.5\n" * 16),
)

# Inputs that once failed, in hexadecimal.
FINDINGS = []


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *parts):
    body = b"".join(parts)
    return varint(number << 3 | 2) + varint(len(body)) + body


def number_field(number, value):
    return varint(number << 3) + varint(value)


def tensors():
    """Each dtype with tensor_content, with typed values, with too few of them and with none."""
    small = b"".join(map(varint, [1, 0, 1, 1, 0, 1]))
    typed = {1: (4, 5), 2: (8, 6), 8: (8, 9), 18: (16, 12)}
    varints = {3: (4, 7), 4: (1, 7), 5: (2, 7), 6: (1, 7), 9: (8, 10), 10: (1, 11), 14: (2, 13)}
    varints |= {17: (2, 7), 19: (2, 13), 22: (4, 16), 23: (8, 17)}
    shape = field(2, field(2, number_field(1, 2)), field(2, number_field(1, 3)))
    for dtype, (width, number) in (typed | varints).items():
        head = number_field(1, dtype) + shape
        values = small if dtype in varints else bytes(6 * width)
        yield head + field(4, bytes(6 * width))
        yield head + field(number, values)
        yield head + field(number, values[: len(values) // 2])
        yield number_field(1, dtype) + field(2)
    yield number_field(1, 7) + shape + field(8, b"a") + field(8, b"bc")


def features():
    integers = [0, 1, -1, 127, 128, 2**31, 2**63 - 1, *(3**i for i in range(40))]
    yield field(3, field(1, *map(varint, integers)))
    yield field(3, field(1, *map(varint, range(100))))
    yield field(3, number_field(1, 7), field(1, varint(300)), number_field(1, -7))
    yield field(2, field(1, struct.pack("<3f", 1, 2, 3)), b"\x0d" + struct.pack("<f", 4))
    yield field(1, field(1, ("naïve text, 文字 and 🙂 " * 4).encode()), field(1, b""))
    yield field(1, field(1, b"\xff\0")) + field(3) + field(3, field(1, b"\1"))
    yield b""
    yield field(3, field(1, varint(2**40)))
    yield field(2, field(1, struct.pack("<f", 1.5)))
    yield field(1, field(1, b"word"))
    yield from (field(1, field(1, tensor)) for tensor in tensors())


def seeds():
    from support.foreign import framed

    def entry(key, value):
        return field(1, field(1, key), field(2, value))

    label = entry(b"label", field(3, field(1, b"\1")))
    for at, feature in enumerate(features()):
        steps = entry(b"x", field(1, feature) * 2)
        payloads = [
            field(1, entry(b"x", feature), label),
            field(1, label, entry(b"a rather long key", feature), label) + field(2, steps),
            field(1, entry(b"x", feature)) + number_field(9, 1),
        ]
        records = b"".join(struct.pack("<H", len(payload)) + payload for payload in payloads)
        for twist in (AS_IS, TENSOR, TENSOR | FIXED, TEXT | NARROW | FIXED):
            yield bytes([RECORDS, twist]) + records
        if at < 10:
            yield from (bytes([VALUE, twist]) + feature for twist in (TEXT, FIXED))
            yield bytes([FILE, AS_IS]) + framed(payloads)
    many = field(1, *(entry(b"%d" % i, field(3)) for i in range(70)))
    yield bytes([RECORDS, AS_IS]) + struct.pack("<H", len(many)) + many
    yield from (bytes([VALUE, TENSOR]) + tensor for tensor in tensors())
    yield from (bytes([VALUE, NARROW]) + text for text in (b"-12.50", b"1.2E+3", b"9" * 38))
    yield from (bytes([VALUE, NARROW]) + text for text in (b'"a""b",c\n"', b'1,"x\ny"'))
    yield from (bytes([VALUE, rows_and_width]) + text for rows_and_width, text in CSV_TEXTS)
    yield from map(bytes.fromhex, FINDINGS)


def digest_seeds():
    """Entries with repeated digests, for sets of no room, too little and enough."""
    for count in (0, 1, 7, 19, 40):
        digests = [(at % 11 * 0x9E3779B97F4A7C15 % 2**64, 3) for at in range(count)]
        entries = b"".join(struct.pack("<QQI", *each, at) for at, each in enumerate(digests))
        for bucket, capacity in (0, 0), (0, 11), (5, 3), (6, 63):
            yield bytes([bucket, capacity]) + entries + b"\x80" * (count % 20)


def write_seeds(folder, target="target"):
    from fuzz import parquet_seeds, tar_seeds

    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    others = {"parquet_target": parquet_seeds.seeds, "tar_target": tar_seeds.seeds}
    others["digest_target"] = digest_seeds
    for number, seed in enumerate(others.get(target, seeds)()):
        paths.append(folder / f"seed-{number}")
        paths[-1].write_bytes(seed)
    return paths


def compile_kernels(folder, compiler, *extra):
    """Returns the object files of the kernels, which every target links."""
    unused = ("py_", "module", "encode", "summary", "ranges")
    kernels = [path for path in sorted(CORE.glob("*.c")) if not path.name.startswith(unused)]
    objects = [folder / f"{kernel.stem}.o" for kernel in kernels]
    for kernel, compiled in zip(kernels, objects, strict=True):
        subprocess.run([compiler, *FLAGS, *extra, "-c", kernel, "-o", compiled], check=True)
    return objects


def build(program, compiler, kernels, main, target):
    """`main` brings a main function: libFuzzer's flag, or driver.c."""
    sources = [HERE / f"{target}.c", *kernels]
    subprocess.run([compiler, *FLAGS, main, *sources, "-o", program], check=True)
    return program


def main(folder, seconds="300", target="target"):
    folder = Path(folder).resolve()
    write_seeds(folder / "corpus", target)
    kernels = compile_kernels(folder, "clang", "-fsanitize=fuzzer")
    program = build(folder / "fuzzer", "clang", kernels, "-fsanitize=fuzzer", target)
    limits = [f"-max_total_time={seconds}", "-max_len=4096", "-timeout=10", "-malloc_limit_mb=256"]
    return subprocess.run([program, *limits, "corpus"], cwd=folder).returncode


if __name__ == "__main__":
    sys.path.insert(0, str(HERE.parent))
    sys.exit(main(*sys.argv[1:]))
