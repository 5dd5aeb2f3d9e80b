"""Records Keras as the graph that `tf.function` traces."""
