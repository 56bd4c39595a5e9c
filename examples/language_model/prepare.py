"""Turns two JSON Lines files into packed tokens, each without its repeated documents.

    pip install "tokenizers>=1"
    python examples/language_model/prepare.py out/language_model

It first writes the two files, from the docstrings and the functions of some of Python's own
modules. The tokenizer is GPT-2's, which is downloaded from the Hugging Face Hub.
"""

import ast
import json
import sys
import sysconfig
from functools import cache
from pathlib import Path

import pyarrow as pa
from tokenizers import CompiledTokenizer, Tokenizer

import tfshard

MODULES = ("argparse", "calendar", "difflib", "ipaddress", "mailbox", "statistics")
LENGTH = 32  # of a record. A real model takes thousands.
END_OF_TEXT = 50_256


def write_sources(folder: Path) -> None:
    """Writes prose.jsonl and code.jsonl. Both have documents that recur."""
    library = Path(sysconfig.get_path("stdlib"))
    trees = [ast.parse((library / f"{name}.py").read_bytes()) for name in MODULES]
    functions = [n for tree in trees for n in ast.walk(tree) if isinstance(n, ast.FunctionDef)]
    sources = {
        "prose": filter(None, map(ast.get_docstring, functions)),
        "code": map(ast.unparse, functions),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, texts in sources.items():
        lines = (json.dumps({"text": text}) + "\n" for text in texts)
        (folder / f"{name}.jsonl").write_text("".join(lines))


@cache
def tokenizer() -> CompiledTokenizer:
    return Tokenizer.from_pretrained("openai-community/gpt2").compile()


def tokenize(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Adds each text's tokens. The text stays, so that `dedup` can compare it."""
    encoded = tokenizer().encode_batch(batch["text"].to_pylist())
    tokens = pa.array([[*each.ids, END_OF_TEXT] for each in encoded], pa.list_(pa.int32()))
    return batch.append_column("tokens", tokens)


def main(folder: Path) -> None:
    write_sources(folder)
    for name in ("prose", "code"):
        manifest = tfshard.convert(
            folder / f"{name}.jsonl",
            folder / name,
            transform=tokenize,
            dedup="text",
            shuffle=True,
            pack={"tokens": LENGTH},
            overwrite=True,
        )
        print(f"{name}: {manifest.records:,} records of {LENGTH} tokens")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
