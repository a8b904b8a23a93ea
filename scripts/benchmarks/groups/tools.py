"""Every other tool beside Kaldi's. Each side's time on one utterance is taken off, as its start-up."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.agreement import arrays_agree, caveat
from benchmarks.bench import Bench
from benchmarks.groups import Group
from benchmarks.peers import Missing
from benchmarks.results import Result
from featpipe.io.formats.objects import read_matrix

group = Group("Kaldi's other tools on one core, start-up aside", place=40, one_core=True)

RESOLUTION = 0.002  # Seconds by which start-up varies on a quiet machine


class Tool(NamedTuple):
    command: str
    tolerance: float = 0
    kind: str = "matrix"  # Of the table that it writes, or "file" for one matrix
    outliers: float = 0
    detail: str = ""


TOOLS = [
    Tool("compute-spectrogram-feats --dither=0 scp:{wav} ark:{out}", 0.02, outliers=1e-4),
    Tool("compute-plp-feats --dither=0 scp:{wav} ark:{out}", 0.02),
    Tool("process-kaldi-pitch-feats --delta-pitch-noise-stddev=0 ark:{pitch} ark:{out}", 1e-3),
    Tool("compute-and-process-kaldi-pitch-feats --delta-pitch-noise-stddev=0 scp:{wav} ark:{out}", 0.02, outliers=0.02),
    Tool("apply-cmvn --norm-vars=true --utt2spk=ark:{utt2spk} ark:{speaker_stats} ark:{feats} ark:{out}", 1e-4),
    Tool("apply-cmvn-sliding --center=true --cmn-window=300 ark:{feats} ark:{out}", 1e-4),
    Tool("compute-cmvn-stats --spk2utt=ark:{spk2utt} scp:{feats_scp} ark:{out}", 1),
    Tool("compute-cmvn-stats --weights=ark,s,cs:{vad} ark:{feats} ark:{out}", 1, detail="with weights"),
    Tool("compute-cmvn-stats-two-channel {channels} scp:{feats_scp} ark:{out}", 1),
    Tool("modify-cmvn-stats 0:1 ark:{utterance_stats} ark:{out}"),
    Tool("add-deltas ark:{mfcc} ark:{out}", 1e-4),
    Tool("add-deltas-sdc ark:{mfcc} ark:{out}", 1e-4),
    Tool("shift-feats --shift=1 ark:{feats} ark:{out}"),
    Tool("splice-feats ark:{mfcc} ark:{out}"),
    Tool("subsample-feats --n=3 ark:{feats} ark:{out}"),
    Tool("transform-feats {lda} ark:{spliced} ark:{out}", 1e-4),
    Tool("compose-transforms --b-is-affine=true ark:{transforms} {lda} ark:{out}", 1e-4),
    Tool("compute-vad ark:{mfcc} ark:{out}", kind="vector", outliers=1e-5),
    Tool("select-voiced-frames ark:{feats} ark,s,cs:{vad} ark:{out}"),
    Tool("copy-feats ark:{feats} ark:{out}"),
    Tool("copy-feats scp:{feats_scp} ark:- | cat >{out}", detail="into a pipe"),
    Tool("copy-feats ark:{compressed} ark:{out}", 1e-5, detail="decompressing"),
    Tool("copy-feats ark:{mfcc} ark,t:{out}", 1e-4, detail="to text"),
    Tool("copy-feats ark:{text} ark:{out}", detail="from text"),
    Tool("subset-feats --include={utt2spk} ark:{feats} ark:{out}"),
    Tool("select-feats 0-39,60-79 ark:{feats} ark:{out}"),
    Tool("paste-feats ark:{feats} ark,s,cs:{mfcc} ark:{out}"),
    Tool("concat-feats {matrix} {matrix} {out}", kind="file"),
    Tool("append-vector-to-feats ark:{feats} ark:{vectors} ark:{out}"),
    Tool("extract-feature-segments scp:{feats_scp} {segments} ark:{out}"),
    Tool("copy-matrix --scale=0.5 ark:{feats} ark:{out}"),
    Tool("matrix-sum ark:{feats} scp:{feats_scp} ark:{out}"),
    Tool("matrix-sum ark:{utterance_stats} {out}", 1, kind="file", detail="of one table"),
    Tool("compare-feats ark:{feats} scp:{feats_scp} && echo similar 1 >{out}", kind="int"),
    Tool("extract-segments scp:{wav} {segments} ark:{out}", kind="audio"),
    Tool("wav-copy scp:{wav} ark:{out}", kind="audio"),
    Tool("wav-to-duration scp:{wav} ark,t:{out}", 1e-4, kind="float"),
    Tool("feat-to-dim ark:{feats} ark,t:{out}", kind="int"),
    Tool("feat-to-len ark:{feats} ark,t:{out}", kind="int"),
    Tool("matrix-dim ark:{feats} | cut -f1,2 | tr x ' ' | sed 's/\\t/ [ /; s/$/ ]/' >{out}", kind="vector"),
]


def measure(tool: Tool, name: str, bench: Bench) -> Iterator[Result]:
    whole = bench.time_tool(tool.command)
    if tool.kind == "file":
        first, second = (read_matrix(str(bench.output(side))) for side in (0, 1))
        difference = arrays_agree([first], [second], tool.tolerance)
    else:
        difference = bench.archives_agree(tool.tolerance, kind=tool.kind, outliers=tool.outliers)
    start_up = bench.time_tool(tool.command, bench.corpus.lasting(0))
    ours, theirs = (total - start for total, start in zip(whole, start_up, strict=True))
    if min(ours, theirs) < RESOLUTION:
        raise Missing("the work is too small to tell from start-up; raise --hours")
    work = f"`{name}`{tool.detail and ' '}{tool.detail}, {bench.corpus.duration}"
    note = caveat(difference, tool.tolerance, tool.outliers)
    yield Result(work, ours, "Kaldi", theirs, faster=1, difference=difference, caveat=note)


for _tool in TOOLS:
    _name = _tool.command.split()[0]
    group.rows["-".join([_name, *_tool.detail.split()])] = functools.partial(measure, _tool, _name)
