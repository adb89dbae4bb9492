/* Keras 2, Keras 3 and OpenFL each spell the name of a weight in their own way. */
#ifndef FX_CORE_MODEL_KERAS_NAMES_H
#define FX_CORE_MODEL_KERAS_NAMES_H

#include "core/model/model.h"

/* The group of a legacy .h5 for the weights that belong to the model itself, and to no layer. */
#define FX_KERAS_OWN_WEIGHTS "top_level_model_weights"

/* True if the name ends as those of Keras 2 do, in ":0". */
bool fx_is_keras2_name(const char *name);

/* Gives tensors of the view the names that they have in a Keras model. One without a counterpart
 * keeps its name, and one with several is an error. */
fx_status fx_view_respell(fx_model *view, const fx_model *keras, fx_error *err);

/* Keras numbers layers as it makes them, so a model that is built again has "dense_2" for "dense".
 * If the two differ only so, the view takes the reference's names, in the order of the numbers. */
fx_status fx_view_renumber(fx_model *view, const fx_model *reference, fx_error *err);

#endif
