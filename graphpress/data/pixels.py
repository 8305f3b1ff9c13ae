"""From an image to a model's input."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from graphpress.data.context import Context
from graphpress.data.inputs import Input, required
from graphpress.data.options import IMAGE_OPTIONS, DataOptions, Size, flag_of
from graphpress.errors import InputError, first_line
from graphpress.util.arrays import Feed

MAX_PIXELS = 80_000_000
SCALING = ("pixel_max", "mean", "std")
LETTERBOX_GREY = (114, 114, 114)  # what the YOLO family is trained with
# Pillow knows more formats, and hands some of them to other programs.
FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF")


def open_image(path: Path, rough: bool = False) -> Image.Image:
    """`rough` decodes a JPEG at an eighth of its size, which is enough to see that it is whole."""
    try:
        with Image.open(path, formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels, the limit")
            if rough:
                image.draft(None, (1, 1))
            return upright_rgb(image)
    except Exception as error:  # each of Pillow's decoders has errors of its own
        raise InputError(f"{path} cannot be read as an image ({first_line(error)}). Replace or remove it.") from error


def upright_rgb(image: Image.Image) -> Image.Image:
    """As a viewer shows it: turned as the camera noted, and on white where it is transparent."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16 bits, which convert() would clip
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


@dataclass(frozen=True)
class _Steps:
    name: str
    channels: int
    channels_last: bool
    options: DataOptions
    resize: Size | None
    raw: bool  # the model takes bytes

    def __call__(self, image: Image.Image) -> Feed:
        options = self.options
        if options.letterbox:
            image = _letterboxed(image, _width_height(options.letterbox))
        if self.resize:
            shorter = [int(side * self.resize[0] / min(image.size)) for side in image.size]
            size = _width_height(self.resize) if len(self.resize) > 1 else (shorter[0], shorter[1])
            if size[0] * size[1] > MAX_PIXELS:
                raise InputError(f"An image of {image.size} pixels is too narrow for --resize. Give HEIGHTxWIDTH.")
            image = image.resize(size, Image.Resampling.BICUBIC)
        if options.crop:
            width, height = _width_height(options.crop)
            left, top = (image.width - width) // 2, (image.height - height) // 2
            image = image.crop((left, top, left + width, top + height))
        x: Any = np.asarray(image.convert("L"))[..., None] if self.channels == 1 else np.asarray(image)
        x = x[..., ::-1] if options.bgr else x
        if not self.raw:
            x = x / np.float32(255 / (options.pixel_max or 1))
            x = (x - np.array(options.mean or 0, np.float32)) / np.array(options.std or 1, np.float32)
        return {self.name: x if self.channels_last else x.transpose(2, 0, 1)}

    def __str__(self) -> str:
        options, sizes = self.options, {"letterbox": self.options.letterbox, "resize": self.resize}
        steps = [
            f"{step} {'x'.join(map(str, size))}" for step, size in (sizes | {"crop": options.crop}).items() if size
        ]
        steps.append("grey" if self.channels == 1 else "BGR" if options.bgr else "RGB")
        steps.append("bytes" if self.raw else f"values from 0 to {options.pixel_max or 1:g}")
        steps += [f"{name} {values}" for name, values in (("mean", options.mean), ("std", options.std)) if values]
        return ", ".join([*steps, "channels last" if self.channels_last else "channels first"])


def _letterboxed(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    scale, canvas = min(size[0] / image.width, size[1] / image.height), Image.new("RGB", size, LETTERBOX_GREY)
    width, height = (max(round(side * scale), 1) for side in image.size)
    corner = (size[0] - width) // 2, (size[1] - height) // 2
    canvas.paste(image.resize((width, height), Image.Resampling.BILINEAR), corner)
    return canvas


def _width_height(size: Size) -> tuple[int, int]:
    return size[-1], size[0]


def image_steps(context: Context) -> tuple[Callable[[Image.Image], Feed], str]:
    """The preprocessing, and a text that says all about it. Any image flag replaces the model's own."""
    options, first_time = context.options, IMAGE_OPTIONS[0] not in context.used
    context.used.update(IMAGE_OPTIONS)
    if context.own.image and not options.given(IMAGE_OPTIONS):
        return context.own.image, context.own.image_settings
    steps = _steps_for(_image_input(context.inputs), options)
    if first_time:
        context.progress.note(f"Images: {steps}.")
    if context.own.image and not options.given(SCALING):
        context.progress.warn(
            "The image flags replaced all of the model's own preprocessing, so pixels run from 0 to 1. "
            "If the model normalises them, add --mean and --std."
        )
    return steps, str(steps)


def _image_input(inputs: list[Input]) -> Input:
    needed = required(inputs)
    if len(needed) != 1 or len(needed[0].dims or "nchw") != 4:
        takes = ", ".join(f"{item.name!r} {item.dims or ''}" for item in needed)
        raise InputError(
            f"Images need a model with one input of four axes, and this one takes {takes}. "
            "Give its inputs as an npz file, or from file.py:function."
        )
    return needed[0]


def _steps_for(wanted: Input, options: DataOptions) -> _Steps:
    last = wanted.size(1) not in (1, 3) and wanted.size(3) in (1, 3)
    channels, raw = wanted.size(3 if last else 1) or 3, wanted.dtype is not None and wanted.dtype.kind != "f"
    height, width = (wanted.size(axis) for axis in ((1, 2) if last else (2, 3)))
    if channels not in (1, 3):
        raise InputError(f"The model takes {channels} channels, which images do not have. Give an npz file.")
    if raw and (scaling := options.given(SCALING)):
        raise InputError(f"The model takes {wanted.dtype} pixels, which {flag_of(scaling[0])} cannot scale. Drop it.")
    if any(len(values) not in (1, channels) for values in (options.mean, options.std) if values):
        raise InputError(f"The model takes {channels} channel(s). Give --mean and --std one value, or one for each.")
    if options.bgr and channels == 1:
        raise InputError("The model takes grey images. Drop --bgr.")
    resize, sized = options.resize, options.crop or options.letterbox
    final = sized or (resize if resize and len(resize) > 1 else None)
    if final and (height or final[0], width or final[-1]) != (final[0], final[-1]):
        raise InputError(
            f"The model takes images of {height or 'any'}x{width or 'any'} pixels, and the flags make them "
            f"{final[0]}x{final[-1]}. Change --crop, --letterbox or --resize."
        )
    if not final and height and width:
        if not resize:
            return _Steps(wanted.name, channels, last, options, (height, width), raw)
        options = replace(options, crop=(height, width))
    if not (sized or resize):
        raise InputError("The model takes images of any size. Give the one to use: --resize, --crop or --letterbox.")
    return _Steps(wanted.name, channels, last, options, resize, raw)
