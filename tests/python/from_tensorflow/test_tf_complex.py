"""Complex numbers and Fourier transforms inside a model whose ends are real."""

import numpy as np
import pytest
import tensorflow as tf

import ferrule
from tf_checks import check, covers, floats


def parts(numbers):
    return [part(z) for z in numbers for part in (tf.math.real, tf.math.imag)]


@covers("Angle Complex ComplexAbs Conj Imag Real")
def test_arithmetic_and_moves():
    def function(a, b):
        z, w = (
            tf.complex(a, b),
            tf.cast(b, tf.complex64) + (1 - 2j) * tf.constant([1j, 2, 3 + 1j], tf.complex64),
        )
        products = (
            z * w,
            z / w,
            tf.square(z),
            tf.exp(z),
            tf.math.log(z),
            tf.matmul(z[None], w[None], adjoint_b=True),
        )
        moves = (
            tf.math.conj(z)[1:, ::-1],
            tf.concat([z, -w], 0),
            tf.transpose(z, conjugate=True),
            tf.reduce_sum(z, 0),
        )
        return parts(products + moves), tf.abs(z * 1e30), tf.math.angle(z), tf.shape(z)

    check(function, floats(2, 3), floats(2, 3))


@covers("FFT FFT2D FFT3D IFFT IFFT2D IFFT3D")
def test_complex_transforms():
    def function(a, b):
        names = ("fft", "fft2d", "fft3d", "ifft", "ifft2d", "ifft3d")
        return parts(getattr(tf.signal, name)(tf.complex(a, b)) for name in names)

    check(function, floats(2, 3, 4, 5), floats(2, 3, 4, 5))


@covers("RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D")
def test_real_transforms():
    def function(x):
        signal = tf.signal
        spectra = signal.rfft(x), signal.rfft(x, [16]), signal.rfft2d(x, [3, 4]), signal.rfft3d(x)
        inverses = signal.irfft(spectra[0], [7]), signal.irfft(spectra[1]), signal.irfft2d(spectra[2])
        return parts(spectra), inverses, signal.irfft3d(spectra[3])

    check(function, floats(3, 4, 7))


def test_an_audio_front_end_at_any_length():
    def function(wave):
        frames = tf.signal.stft(wave, 50, 20)
        mels = tf.abs(frames) @ tf.signal.linear_to_mel_weight_matrix(8, 33)
        return tf.signal.mfccs_from_log_mel_spectrograms(tf.math.log(mels + 1)), tf.signal.inverse_stft(
            frames, 50, 20
        )

    check(function, floats(2, 200), more=[[floats(1, 333)]], shapes=[[None, None]], graph=False)


@pytest.mark.parametrize("function", [tf.signal.rfft, lambda x: tf.abs(tf.tan(tf.complex(x, x)))])
def test_what_is_not_supported_is_named(function):
    with pytest.raises(ferrule.UnsupportedError, match="complex numbers are not supported here"):
        ferrule.compile(tf.function(function), example_inputs=np.zeros(4, np.float32))
