"""Fourier transforms of any length, as in `numpy.fft`."""

# isort: off
# fmt: off
from adjoin.numpy import calls, missing
from adjoin.numpy.fft.frequencies import fftfreq, fftshift, ifftshift, rfftfreq
from adjoin.numpy.fft.transforms import (
    fft, fft2, fftn, hfft, ifft, ifft2, ifftn, ihfft, irfft, irfft2, irfftn, rfft, rfft2, rfftn,
)

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft", "irfft",
    "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]
# fmt: on

calls.publish(globals())
__getattr__ = missing.explainer(__name__, __all__)
