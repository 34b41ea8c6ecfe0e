"""Run by test_sharding in a process of its own: trains, and writes out the state and its layout."""

import json
import sys

import jax
import numpy as np
from helpers import tiny_config

import jaxrl

if __name__ == "__main__":
    workdir, settings, output = sys.argv[1:]
    state = jaxrl.train(tiny_config("dump", **json.loads(settings)), workdir).state
    leaves = {jax.tree_util.keystr(path): leaf for path, leaf in jax.tree.leaves_with_path(state)}
    np.savez(output, **leaves)
    print(
        json.dumps(
            {name: x.size // x.addressable_shards[0].data.size for name, x in leaves.items()}
        )
    )
