from pathlib import Path

import numpy as np
import pytest
from commands import featpipe, save

from featpipe import read_table
from featpipe.cli.tools.listings import GROUP_ENTRIES, matrix_groups
from featpipe.io import limits
from featpipe.jobs.job import Job
from featpipe.jobs.settings import JobOptions


@pytest.fixture(params=["false", "true"], ids=["plain", "compressed"])
def lines(request, rng):
    """Of an scp of 40 matrices of 1,000 bytes each."""
    save("in.ark", **{f"k{number:02}": rng.normal(size=(50, 5)) for number in range(40)})
    featpipe(f"copy-feats --compress={request.param} ark:in.ark ark,scp:a.ark,a.scp")
    return Path("a.scp").read_text().splitlines(keepends=True)


@pytest.mark.parametrize("source", ["ark:a.ark", "scp:a.scp"])
@pytest.mark.parametrize(("piece_bytes", "most"), [(1 << 20, GROUP_ENTRIES), (3000, 3)])
def test_groups_are_bounded_and_hold_every_matrix_in_order(lines, monkeypatch, source, piece_bytes, most):
    monkeypatch.setattr(limits, "PIECE_BYTES", piece_bytes)
    with Job(JobOptions()) as job:
        job.may_be_idle = True
        groups = [[(key, rows.read()) for key, rows in group] for group in matrix_groups(job, source)]
    assert max(map(len, groups)) == most
    np.testing.assert_equal([entry for group in groups for entry in group], list(read_table(source)))


@pytest.mark.parametrize("place", ["a.ark:3", "absent.mat", "false |"])
def test_a_pipe_gets_all_the_matrices_before_one_that_cannot_be_read(lines, place):
    Path("b.scp").write_text("".join([*lines[:5], f"bad {place}\n", *lines[5:]]))
    Path("out.ark").write_bytes(featpipe("copy-feats scp:b.scp ark:-", status=255).stdout)
    np.testing.assert_equal(list(read_table("ark:out.ark")), list(read_table("scp:a.scp"))[:5])


@pytest.mark.parametrize("place", ["a.ark:3", "touch ran |"])
def test_subset_feats_neither_runs_nor_blames_what_follows_its_last_entry(lines, place):
    Path("b.scp").write_text("".join([*lines[:5], f"bad {place}\n"]))
    assert "5 done, 0 skipped" in featpipe("subset-feats --n=5 scp,p:b.scp ark:out.ark").stderr
    assert not Path("ran").exists()
