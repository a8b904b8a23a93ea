import pytest

import featpipe as fp


@pytest.mark.parametrize("stage", [fp.Fbank, fp.Mfcc, fp.Plp, fp.Spectrogram])
def test_the_default_dither_never_drowns_speech_at_another_scale(stage):
    with pytest.raises(fp.OptionError, match=r"--dither=3\.05e-05"):
        stage(sample_scale=1)
    assert stage(sample_scale=1, dither=0).dither == 0
