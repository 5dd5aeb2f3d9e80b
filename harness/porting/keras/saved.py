"""Importing this lets Keras load a converted model that has classes of its own."""

import keras

from ...siblings import load_port
from ..source.files import REGISTRY, definitions, file_text
from ..source.loading import load

load_port("tensorflow")
registered = keras.saving.get_custom_objects()
kinds = [kind for name, kind in registered.items() if name.startswith("gradparity>")]
layers = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, keras.Layer)]
load(file_text(f"The classes of {REGISTRY} models.", list(definitions(layers).values())), "")
