import os
import subprocess
from pathlib import Path

import pytest
from commands import PROGRAM, featpipe


def test_a_recipe_finds_the_shims_first_in_any_environment():
    Path("path.sh").write_text("export PATH=/usr/bin:/bin")  # No line break at its end
    Path("numpy.py").write_text("raise SystemExit(3)")
    Path("my matrix").write_text("[ 1 2 3 ]")
    with open("path.sh", "ab") as script:
        subprocess.run([PROGRAM[0], "-P", *PROGRAM[1:], "shims", "it's a/bin"], stdout=script, check=True)
    done = subprocess.run(["/bin/sh", "-c", ". ./path.sh; matrix-dim 'my matrix'"], env={}, capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"1\t3\n")


def test_there_are_shims_for_kaldis_names_only_and_they_can_be_renewed():
    for _ in range(2):
        assert featpipe("shims bin").stdout.decode() == f'export PATH={Path.cwd()}/bin:"$PATH"\n'
    names = set(os.listdir("bin"))
    assert {"copy-feats", "wav-copy", "apply-cmvn-online-cuda"} <= names and not names & {"diff", "info", "run"}
    assert all(os.access(f"bin/{name}", os.X_OK) for name in names)


@pytest.mark.parametrize("make", [lambda path: path.write_text("#!/bin/sh\n"), lambda path: path.symlink_to("kaldi")])
def test_nothing_is_written_beside_a_program_that_is_not_ours(make):
    os.mkdir("bin")
    make(Path("bin/paste-feats"))
    assert "paste-feats" in featpipe("shims bin", status=255).stderr
    assert os.listdir("bin") == ["paste-feats"]


def test_a_folder_that_path_cannot_hold_is_refused():
    assert "PATH" in featpipe("shims a:b", status=255).stderr
    assert not os.listdir()


@pytest.mark.parametrize("variable", ["PYTHONPATH", "PYTHONHOME"])
def test_a_recipes_python_is_ignored_by_a_shim_and_kept_for_its_commands(variable):
    featpipe("shims bin")
    os.mkdir("other")
    Path("other/numpy.py").write_text("raise ImportError('built for another Python')")
    words = ["bin/matrix-dim", f'test "${variable}" = other && echo "[ 1 2 3 ]" |']
    assert subprocess.check_output(words, env={**os.environ, variable: "other"}) == b"1\t3\n"


def test_tools_can_be_left_to_kaldi():
    featpipe("shims bin")
    everything = set(os.listdir("bin"))
    os.remove("bin/wav-copy")
    Path("bin/wav-copy").write_text("Kaldi's own")
    featpipe("shims --exclude=copy-feats,wav-copy bin")
    assert everything - set(os.listdir("bin")) == {"copy-feats"}
    assert Path("bin/wav-copy").read_text() == "Kaldi's own"
    assert "did you mean copy-feats" in featpipe("shims --exclude=copy-feat bin", status=255).stderr


@pytest.fixture
def shim_output():
    """What a line gives with two folders of shims on the PATH and, after them, stand-ins for Kaldi's programs."""
    featpipe("shims bin"), featpipe("shims more")
    os.mkdir("k aldi")
    for name in ("concat-feats", "wav-copy", "copy-feats"):
        Path("k aldi", name).write_text('#!/bin/sh\nprintf "%s;" kaldi "$@"\n')
        os.chmod(f"k aldi/{name}", 0o755)

    def run(line, path="bin:more:absent:k aldi"):
        return subprocess.run(["/bin/sh", "-c", line], env={"PATH": path}, capture_output=True).stdout

    return run


def test_a_line_of_an_scp_runs_kaldis_program_if_there_is_one(shim_output):
    line = "concat-feats --print-args=false 'a b.mat' a.ark:2[0:0] -"
    assert shim_output(line) == b"kaldi;--print-args=false;a b.mat;a.ark:2[0:0];-;"
    assert shim_output("wav-copy a.ark:12 -") == b"kaldi;a.ark:12;-;"
    Path("a.mat").write_text("[ 1 2 ]")
    assert shim_output("concat-feats --binary=false a.mat a.mat -", "bin:more").split() == b"[ 1 2 1 2 ]".split()


@pytest.mark.parametrize(
    "line",
    [
        "copy-feats scp:feats.scp ark:-",
        "concat-feats a.mat b.mat c.mat",
        "concat-feats --allow-commands=false a.mat b.mat -",
        "wav-copy a.flac -",
        "FEATPIPE_STRICT=true wav-copy a.wav -",
    ],
)
def test_tables_and_what_kaldi_cannot_do_stay_with_featpipe(shim_output, line):
    assert b"ERROR" in shim_output(f"{line} 2>&1")  # The files are missing.
