"""Video, audio and audiovisual WER on GRID's test clips, in white noise and in competing speech.

    python -m benchmarks.accuracy.noise MODEL GRID

MODEL is an `audiovisual` model. The competing speech is another sentence by the same speaker.
"""

import dataclasses

import numpy as np
from matplotlib.figure import Figure

import dbm_jax
from benchmarks import common, datasets
from dbm_jax import media, parallel
from dbm_jax.fitting import evaluation

_SNRS_DB = (np.inf, 20, 10, 5, 0, -5, -10)


def mix_noise(waveform, noise, snr_db):
    """Adds `noise`, repeated or cut to the length of `waveform`, at the given SNR."""
    noise = np.resize(noise, len(waveform))
    equal_power_noise = noise * np.sqrt(np.mean(waveform**2) / np.mean(noise**2))
    return np.float32(waveform + equal_power_noise * 10 ** (-snr_db / 20))


def plot_wers(curves_by_noise):
    figure = Figure(figsize=(8.2, 3.2), layout="constrained")
    panels = figure.subplots(1, len(curves_by_noise), sharey=True)
    for axes, (noise_type, curves) in zip(panels, curves_by_noise.items(), strict=True):
        for label, wers in curves.items():
            axes.plot(["clean", *map(str, _SNRS_DB[1:])], wers, "o-", label=label)
        axes.set(title=noise_type, xlabel="Signal to noise, dB", yscale="log")
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
    panels[0].set(ylabel="WER %", yticks=[1, 3, 10, 30, 100], yticklabels=[1, 3, 10, 30, 100])
    panels[0].legend(frameon=False)
    common.save_figure(figure, "noise.png")


def main():
    flags = common.parse_flags(__doc__, "model", "grid")
    fused, test = dbm_jax.load(flags.model), datasets.read_grid(flags.grid)[1].test
    video_only, audio_only = (
        dataclasses.replace(fused, scorer=scorer) for scorer in fused.scorer.inputs
    )
    waveforms, rng = [media.read_audio(u.video) for u in test], np.random.default_rng(0)
    noises_by_type = {
        "White noise": [rng.normal(size=len(waveform)) for waveform in waveforms],
        "Competing speech": waveforms[41:] + waveforms[:41],
    }

    def compute_wer(recognizer, noises, snr_db):
        def transcribe(index):
            mfcc = media.compute_mfcc(mix_noise(waveforms[index], noises[index], snr_db))
            crops = datasets.load_crops(recognizer, test[index])
            clip = {"video": crops, "audio": mfcc}
            return recognizer.read(clip, reject=recognizer is fused).text

        hypotheses = list(parallel.prefetch_map(transcribe, range(len(test))))
        return evaluation.score_predictions(test, hypotheses).wer

    video_wer, curves_by_noise = compute_wer(video_only, waveforms, np.inf), {}
    for noise_type, noises in noises_by_type.items():
        curves_by_noise[noise_type] = {
            "sound": [compute_wer(audio_only, noises, snr_db) for snr_db in _SNRS_DB],
            "lips": [video_wer] * len(_SNRS_DB),
            "both": [compute_wer(fused, noises, snr_db) for snr_db in _SNRS_DB],
        }
        for label, wers in curves_by_noise[noise_type].items():
            print(noise_type, label, np.round(wers, 1), flush=True)
    plot_wers(curves_by_noise)


if __name__ == "__main__":
    main()
