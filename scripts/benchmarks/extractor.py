"""Train an online i-vector extractor with Kaldi's programs, quickly and roughly: for timing and for golden files."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

# Config files name the others from the folder `{}`.
EXTRACTOR_CONF = """\
--ivector-extractor={0}/final.ie
--diag-ubm={0}/final.dubm
--lda-matrix={0}/final.mat
--global-cmvn-stats={0}/global_cmvn.stats
--cmvn-config={0}/online_cmvn.conf
--splice-config={0}/splice.conf
"""
ONLINE_CONF = "--mfcc-config={0}/mfcc.conf\n--ivector-extraction-config={0}/ivector_extractor.conf\n"
HIRES = "--dither=0 --use-energy=false --num-mel-bins=40 --num-ceps=40 --low-freq=20 --high-freq=-400"


class Sizes(NamedTuple):
    """The defaults are those of Kaldi's chain recipes."""

    mfcc_flags: str = HIRES
    context: int = 3
    lda_dim: int = 40
    gaussians: int = 512
    ivector_dim: int = 100


def train(
    wav_scp: str, folder: Path, sizes: Sizes, shell: Callable[[str], object], kaldi: Callable[[str], str]
) -> None:
    """Fill `folder` with a model and its config files. `kaldi` gives the path of a program."""
    folder.mkdir(parents=True, exist_ok=True)
    configs = {
        "mfcc.conf": sizes.mfcc_flags.replace(" ", "\n") + "\n",
        "splice.conf": f"--left-context={sizes.context}\n--right-context={sizes.context}\n",
        "online_cmvn.conf": "# The defaults\n",
        "ivector_extractor.conf": EXTRACTOR_CONF.format(folder),
        "online.conf": ONLINE_CONF.format(folder),
    }
    for name, text in configs.items():
        (folder / name).write_text(text)
    threads = f"--num-threads={min(8, len(os.sched_getaffinity(0)))}"
    splice = "splice-feats --config=splice.conf ark:- ark:- | subsample-feats --n=3 ark:- ark:-"
    update = [
        f"ivector-extractor-acc-stats {threads} final.ie ark:work/raw ark:work/posteriors work/sums",
        f"ivector-extractor-est {threads} --gaussian-min-count=1 final.ie work/sums final.ie",
    ]
    commands = [
        f"compute-mfcc-feats --config=mfcc.conf scp:{os.path.abspath(wav_scp)} ark:work/mfcc",
        "compute-cmvn-stats ark:work/mfcc global_cmvn.stats",
        f"apply-cmvn-online global_cmvn.stats ark:work/mfcc ark:- | {splice} >work/spliced",
        f"est-pca --dim={sizes.lda_dim} --normalize-mean --normalize-variance ark:work/spliced final.mat",
        "transform-feats final.mat ark:work/spliced ark:work/normalised",
        f"copy-feats ark:work/mfcc ark:- | {splice} | transform-feats final.mat ark:- ark:work/raw",
        f"gmm-global-init-from-feats {threads} --num-gauss={sizes.gaussians} --num-gauss-init={sizes.gaussians // 2}"
        " --num-iters=4 ark:work/normalised final.dubm",
        "gmm-global-to-fgmm final.dubm work/full",
        f"ivector-extractor-init --use-weights=false --ivector-dim={sizes.ivector_dim} work/full final.ie",
        # Decoding scales posteriors by 0.1, and has three times the frames.
        "gmm-global-get-post --n=5 --min-post=0.025 final.dubm ark:work/normalised ark:-"
        " | scale-post ark:- 0.3 ark:work/posteriors",
        *update * 2,
    ]
    piped = (" | ".join(_by_path(part, kaldi) for part in command.split(" | ")) for command in commands)
    start = f"export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1; cd {folder} && mkdir work"
    shell(" && ".join([start, *piped, "rm -r work"]))


def _by_path(command: str, kaldi: Callable[[str], str]) -> str:
    program, arguments = command.split(" ", 1)
    return f"{kaldi(program)} {arguments}"
