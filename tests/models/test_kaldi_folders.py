import shutil
from pathlib import Path

import pytest
from commands import featpipe
from ivectors import CONF, unpack

import featpipe as fp

IVECTOR_FILES = ["final.ie", "final.dubm", "final.mat", "global_cmvn.stats", "online_cmvn.conf", "splice.conf"]


@pytest.fixture(autouse=True)
def model(in_empty_folder):
    unpack()


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.read_bytes() if isinstance(content, Path) else content.encode())


def fingerprint(name):
    return fp.Pipeline.load(name).fingerprint


@pytest.mark.parametrize("more", [False, True], ids=["plain", "pitch and CMVN"])
@pytest.mark.parametrize(("configs", "am"), [("conf", "am"), (".", ".")], ids=["present layout", "first layout"])
def test_a_vosk_model_has_the_settings_that_vosk_fixes(configs, am, more):
    for name in IVECTOR_FILES:
        write(f"vosk/ivector/{name}", Path("model", name))
    write(f"vosk/{configs}/mfcc.conf", Path("model/mfcc.conf"))
    write(f"vosk/{configs}/model.conf", "--beam=10\n")
    write(f"vosk/{am}/final.mdl", "")
    write("mfcc.conf", Path("model/mfcc.conf").read_text() + "\n--allow-downsample=true\n")
    write("extractor.conf", Path(CONF).read_text() + "--max-count=100\n")
    flags = "--mfcc-config=mfcc.conf --ivector-extraction-config=extractor.conf"
    if more:
        write(f"vosk/{configs}/pitch.conf", Path("pitch.conf"))
        write(f"vosk/{am}/global_cmvn.stats", f"[ {'0 ' * 16} 9\n{'9 ' * 16} 0 ]")
        write("empty.conf", "")
        flags += " --add-pitch=true --online-pitch-config=pitch.conf --chunk-length=0.2"
        flags += f" --cmvn-config=empty.conf --global-cmvn-stats=vosk/{am}/global_cmvn.stats"
    write("online.conf", flags.replace(" ", "\n"))
    assert fingerprint("vosk") == fingerprint("online.conf")


def test_a_folder_for_online_decoding_loads_after_it_has_been_moved():
    expected, extractor = fingerprint("model/online.conf"), Path(CONF).read_text()
    for name in [*IVECTOR_FILES, "mfcc.conf"]:
        place = f"{'conf' if name.endswith('.conf') else 'ivector_extractor'}/{name}"
        write(f"moved/{place}", Path("model", name))
        extractor = extractor.replace(f"model/{name}", f"/elsewhere/{place}")
    write("moved/conf/ivector_extractor.conf", extractor)
    write("moved/conf/online.conf", Path("model/online.conf").read_text().replace("model/", "/elsewhere/conf/"))
    shutil.rmtree("model")
    assert fingerprint("moved") == expected


def test_a_models_printed_pipeline_can_be_saved_in_any_folder():
    write("conf/mine.toml", featpipe("presets", "model/online.conf").stdout.decode())
    assert fingerprint("conf/mine.toml") == fingerprint("model/online.conf")


def test_a_vosk_model_that_lacks_a_file_is_refused_by_its_name():
    for name in ("am/final.mdl", "conf/model.conf", "ivector/splice.conf"):
        write(f"vosk/{name}", "")
    with pytest.raises(fp.OptionError, match=r"no mfcc\.conf"):
        fingerprint("vosk")
    write("vosk/conf/mfcc.conf", "")
    with pytest.raises(fp.FeatpipeError, match=r"final\.ie"):
        fingerprint("vosk")
