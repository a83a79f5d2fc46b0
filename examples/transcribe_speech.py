"""Writes down English speech with Whisper's encoder and decoder, each compiled once.

Usage: python examples/transcribe_speech.py RECORDING.wav
"""

import argparse
import wave

import numpy as np
import torch
from transformers import GenerationConfig, WhisperForConditionalGeneration, WhisperProcessor

import ferrule

NAME = "openai/whisper-tiny"
RATE = 16_000
WINDOW = 30 * RATE
PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]


class Decoder(torch.nn.Module):
    """Gives the scores of the token that follows `tokens`."""

    def __init__(self, network: torch.nn.Module) -> None:
        super().__init__()
        self.decoder, self.head = network.model.decoder, network.proj_out

    def forward(self, tokens: torch.Tensor, sound: torch.Tensor) -> torch.Tensor:
        states = self.decoder(tokens, encoder_hidden_states=sound, use_cache=False).last_hidden_state
        return self.head(states[:, -1])


def compile_whisper(network: torch.nn.Module) -> tuple[ferrule.Model, ferrule.Model]:
    config = network.config
    features = torch.zeros(1, config.num_mel_bins, 2 * config.max_source_positions)
    examples = (
        torch.zeros(1, 4, dtype=torch.int64),
        torch.zeros(1, config.max_source_positions, config.d_model),
    )
    encoder = ferrule.compile(network.model.encoder, example_inputs=features)
    return encoder, ferrule.compile(
        Decoder(network), example_inputs=examples, shapes={"tokens": (1, "length")}
    )


def decode(
    decoder: ferrule.Model, sound: np.ndarray, prompt: list[int], config: GenerationConfig
) -> list[int]:
    """Takes the likeliest token each time, of those that Whisper's settings allow."""
    tokens = list(prompt)
    while len(tokens) < config.max_length:
        (scores,) = decoder(np.array([tokens]), sound)
        scores[config.suppress_tokens + (config.begin_suppress_tokens if tokens == prompt else [])] = -np.inf
        if scores.argmax() == config.eos_token_id:
            break
        tokens.append(int(scores.argmax()))
    return tokens[len(prompt) :]


def read_wave(path: str) -> np.ndarray:
    """As one channel at Whisper's rate."""
    with wave.open(path) as file:
        if file.getsampwidth() != 2 or not file.getnframes():
            raise wave.Error("it must hold 16-bit samples")
        frames = np.frombuffer(file.readframes(file.getnframes()), "<i2").reshape(-1, file.getnchannels())
        count = round(len(frames) * RATE / file.getframerate())
    return np.fft.irfft(np.fft.rfft(frames.mean(1) / 2**15), count) * count / len(frames)


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes down the English speech in a WAV file.")
    parser.add_argument("recording")
    path = parser.parse_args().recording
    try:
        samples = read_wave(path)
    except (OSError, EOFError, wave.Error) as error:
        parser.error(f"cannot read {path} as a WAV file: {error}")
    processor, network = (
        WhisperProcessor.from_pretrained(NAME),
        WhisperForConditionalGeneration.from_pretrained(NAME),
    )
    encoder, decoder = compile_whisper(network)
    prompt = processor.tokenizer.convert_tokens_to_ids(PROMPT)
    for start in range(0, len(samples), WINDOW):
        features = processor(samples[start : start + WINDOW], sampling_rate=RATE, return_tensors="np")
        tokens = decode(decoder, encoder(features.input_features), prompt, network.generation_config)
        print(processor.decode(tokens).strip())


if __name__ == "__main__":
    main()
