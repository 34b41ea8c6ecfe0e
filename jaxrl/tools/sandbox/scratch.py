"""Measures and removes a folder, whatever a program has done to it."""

import itertools
import os

from .protocol import MAX_SCRATCH_ENTRIES, MAX_SCRATCH_MB


def is_full(folder: str) -> bool:
    size = count = 0
    pending = [folder]
    while pending:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    count += 1
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
                    else:
                        size += entry.stat(follow_symlinks=False).st_size
                    if count > MAX_SCRATCH_ENTRIES or size > MAX_SCRATCH_MB << 20:
                        return True
        except (FileNotFoundError, NotADirectoryError):
            continue  # The program is still at work.
        except OSError:
            return True  # What is too deep or locked to be measured could be any size.
    return False


def remove(folder: str) -> None:
    """Unlike `shutil.rmtree`, copes with any depth and with folders that have no permissions."""
    prefix = os.path.join(folder, os.urandom(8).hex())
    names = (f"{prefix}-{number}" for number in itertools.count())
    pending = [folder]
    while pending:
        current = pending.pop()
        with os.scandir(current) as listing:
            entries = list(listing)
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                os.chmod(entry.path, 0o700)
                pending.append(next(names))
                os.rename(entry.path, pending[-1])  # Moving it to the top keeps paths short.
            else:
                os.unlink(entry.path)
        if current != folder:
            os.rmdir(current)
    os.rmdir(folder)
