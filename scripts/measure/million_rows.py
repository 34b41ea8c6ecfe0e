"""Time and memory to load a data file of a million rows, against a tenth of that."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyarrow
import pyarrow.csv
import pyarrow.parquet

import jaxrl
from jaxrl.runtime.process import peak_rss_gib

FORMATS = ("jsonl", "json", "csv", "parquet")


def write(path: Path, count: int) -> None:
    prompt = "Problem {0}. A shop sold {0} pens, and then one more. How many did it sell in all?"
    rows = [
        {"prompt": prompt.format(n), "answer": str(n + 1), "source": f"level_{n % 10}"}
        for n in range(count)
    ]
    if path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows))
    else:
        writer = pyarrow.csv.write_csv if path.suffix == ".csv" else pyarrow.parquet.write_table
        writer(pyarrow.Table.from_pylist(rows), path)


def load(path: str) -> dict[str, float]:
    reader = jaxrl.load_problems
    before, started = peak_rss_gib(), time.perf_counter()
    rows = len(reader(path))
    seconds = time.perf_counter() - started
    added = 1024 * (peak_rss_gib() - before)
    return {"rows": rows, "seconds": round(seconds, 2), "added_mib": round(added)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--load", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.load:
        return print(json.dumps({"format": Path(flags.load).suffix} | load(flags.load)))
    with tempfile.TemporaryDirectory() as folder:
        for path in (Path(folder, f"rows.{suffix}") for suffix in FORMATS):
            for count in (flags.rows // 10, flags.rows):
                write(path, count)
                # A process for each load, since a peak never falls.
                subprocess.run([sys.executable, __file__, f"--load={path}"], check=True)


if __name__ == "__main__":
    main()
