import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from commands import PROGRAM, featpipe

from featpipe import __version__, native
from featpipe.cli import commands as table
from featpipe.stages import STAGES

ROOT = Path(__file__).parents[2]


def test_help_lists_every_command_under_its_purpose():
    text = featpipe("--help").stdout.decode()
    for title, names in table.GROUPS.items():
        section = text.partition(f"\n{title}:\n")[2].partition("\n\n")[0]
        assert all(f"  {name} " in f"  {section}" for name in names), title


@pytest.mark.parametrize("name", table.COMMANDS)
def test_a_commands_help_has_every_flag_and_an_example_that_parses(name):
    command, text = table.load(name), featpipe(name, "--help").stdout.decode()
    assert all(field.flag in text for field in command.options.values())
    for example in command.examples:
        assert example in text
        for config in re.findall(r"--config=(\S+)", example):
            Path(config).touch()
        command.read(shlex.split(example.partition(">")[0].partition(" | ")[0])[2:])


@pytest.mark.parametrize("name", STAGES)
def test_a_stage_has_help_of_its_own(name):
    text = featpipe(f"run in out fbank {name} --help").stdout
    assert f"... {name} [--option" in text.decode() and featpipe("help", name).stdout == text


def test_the_reference_page_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "make_reference.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run scripts/make_reference.py"


@pytest.mark.parametrize(
    "line, status, message",
    [
        ("", 1, "Usage: featpipe COMMAND"),
        ("copy-feat", 1, "did you mean copy-feats?"),
        ("fbank", 1, "featpipe run INPUT OUTPUT fbank"),
        ("--device=cpu run", 1, "flags go after"),
        ("copy-feats ark:-", 1, "Example: featpipe copy-feats"),
        ("copy-feats a b c", 1, "too many arguments"),
        ("apply-cmvn '' ark:- ark:-", 1, "an argument is empty"),
        ("copy-feats ark:- ''", 1, "an argument is empty"),
        ("copy-feats --config= ark:- ark:-", 255, "names no file"),
        ("copy-feats --nothing ark:- ark:-", 255, "ERROR (copy-feats): "),
        ("copy-feats ark:absent ark:-", 255, "absent"),
    ],
)
def test_a_mistake_gets_a_message_and_kaldis_status(line, status, message):
    done = featpipe(line, status=status)
    assert message in done.stderr and not done.stdout


def test_only_kaldis_tools_echo_their_command_line():
    assert featpipe("feat-to-len 'ark:cat /dev/null |'").stderr.startswith("feat-to-len 'ark:cat /dev/null |'\n")
    assert "/dev/null" not in featpipe("feat-to-len --print-args=false ark:/dev/null").stderr
    assert not featpipe("presets").stderr


def test_version():
    assert featpipe("--version").stdout.decode() == f"featpipe {__version__}\n"


def test_info_says_how_to_get_missing_kernels(monkeypatch):
    monkeypatch.setattr(native, "load", lambda: None)
    lines = {line.split()[0]: line for line in featpipe("info").stdout.decode().splitlines()}
    assert "works" in lines["reference"] and "install a C compiler" in lines["cpu"] and "cuda" in lines


def test_every_listed_preset_has_a_description_and_prints():
    listed = [line.split(maxsplit=1) for line in featpipe("presets").stdout.decode().splitlines() if line[:1] == " "]
    assert {"icefall", "mfcc_hires.conf"} <= {name for name, _ in listed}
    for name, description in listed:
        assert description in featpipe("presets", name).stdout.decode()
    assert "did you mean icefall" in featpipe("presets icefal", status=255).stderr


@pytest.mark.parametrize(
    "words, expected",
    [
        (["copy-"], "plain,copy-feats plain,copy-matrix"),
        (["copy-feats", "--compr"], "plain,--compress plain,--compression-method"),
        (["copy-feats", "--device", "=", "c"], "plain,cpu plain,cuda"),
        (
            ["compute-mfcc-feats", "--window-type", "="],
            " ".join(f"plain,{x}" for x in ["povey", "hamming", "hanning", "rectangular", "sine", "blackman"]),
        ),
        (["copy-feats", "ark", ":", "fe"], "file,fe"),
        (["run", "scp", ":", "in", "fb"], "file,fb"),
        (["run", "--seed", "1", "in", "fb"], "file,fb"),
        (["run", "--pipeline", "ice"], "plain,icefall"),
        (["run", "in", "out", "fb"], "plain,fbank"),
        (["run", "in", "out", "fbank", "deltas", "--d"], "plain,--delta-order plain,--delta-window"),
    ],
)
def test_completion_follows_the_command_line(words, expected, monkeypatch):
    monkeypatch.setenv("_FEATPIPE_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", " ".join(["featpipe", *words]))
    monkeypatch.setenv("COMP_CWORD", str(len(words)))
    assert featpipe("").stdout.decode().split() == expected.split()


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_the_completion_script_calls_back(shell):
    assert f"_FEATPIPE_COMPLETE={shell}_complete" in featpipe("completion", shell).stdout.decode()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_blas_starts_no_threads_and_our_commands_are_not_told(monkeypatch):
    for name in [name for name, value in os.environ.items() if "OPENBLAS" in name + value]:
        monkeypatch.delenv(name)
    report = "ark:(env; grep Threads /proc/$PPID/status) > seen |"
    subprocess.run([*PROGRAM, "feat-to-len", report], check=True, capture_output=True)
    seen = Path("seen").read_text()
    assert "OPENBLAS" not in seen and seen.endswith("Threads:\t1\n")


@pytest.mark.parametrize("words, status", [("ark,t:out 2>&-", 0), ("ark,t:out 2>/dev/full", 0), ("ark,t:- >&-", 255)])
def test_a_closed_stream_neither_spoils_a_file_nor_swallows_data(words, status):
    Path("in").write_text("u [ 1 2 ]\n")
    done = subprocess.run(f"{shlex.join(PROGRAM)} feat-to-dim ark:in {words}", shell=True, capture_output=True)
    assert done.returncode == status
    assert status or Path("out").read_text().split() == ["u", "2"]


def test_a_small_tool_imports_no_engine():
    done = subprocess.run(
        [*PROGRAM, "feat-to-len", "ark:/dev/null"],
        env=os.environ | {"PYTHONVERBOSE": "1"},
        capture_output=True,
        text=True,
    )
    imported = {line.split("'")[1] for line in done.stderr.splitlines() if line.startswith("import '")}
    assert "featpipe.io.tables.reader" in imported
    assert not imported & {"featpipe.pipeline", "featpipe.jobs.runner", "soundfile", "cupy", "tqdm"}
