"""Label a public data set with a real model, and compare with its published labels.

    python -m benchmarks.labels FOLDER [--provider local:tiny] [--rows 1000]

FOLDER holds `rt-polarity.pos` and `rt-polarity.neg`: the sentence polarity data set v1.0 of
Bo Pang and Lillian Lee (ACL 2005, CC BY 4.0), in UTF-8, as NLTK distributes it.
"""

import argparse
import random
import time
from collections import Counter
from pathlib import Path

from benchmarks.bench import scratch_world
from tests.support import tiny

_PROMPT = "Is this film review positive or negative?"
_LABELS = {"pos": "positive", "neg": "negative"}


def _sample(folder: Path, rows: int) -> list[tuple[str, str]]:
    """The same number of each label, chosen and ordered by a fixed seed."""
    chance, labelled = random.Random(1), []
    for suffix, label in _LABELS.items():
        lines = (folder / f"rt-polarity.{suffix}").read_text(encoding="utf-8").splitlines()
        labelled += [(line.strip(), label) for line in chance.sample(lines, rows // 2)]
    chance.shuffle(labelled)
    return labelled


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.labels", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--provider", default="local:tiny")
    parser.add_argument("--rows", type=int, default=1000)
    options = parser.parse_args()
    texts, published = zip(*_sample(options.folder, options.rows), strict=True)
    asking = (
        f"got = kernel_ext.ask_many({_PROMPT!r}, texts, provider={options.provider!r}, "
        "returns=Literal['positive', 'negative'], check=False)"
    )
    with scratch_world() as world:
        world.configure(Consent={"mode": "allow"}, Local={"cache_folder": tiny.CACHE_FOLDER})
        kernel = world.kernel()
        run = kernel.start(f"from typing import Literal\ntexts = {texts!r}\n{asking}")
        while not run.done:
            time.sleep(1)
        print(run.text)
        pairs = Counter(zip(published, kernel.value("got.value"), strict=True))
        print(f"{kernel.value('got.seconds'):.0f} s. Run again:\n{kernel.run(asking).text}")
    for (truth, given), rows in sorted(pairs.items(), key=str):
        print(f"{rows:6}  published {truth}, labelled {given}")
    right = sum(rows for (truth, given), rows in pairs.items() if truth == given)
    print(f"{right} of {len(texts)} agree: {right / len(texts):.1%}")


if __name__ == "__main__":
    main()
