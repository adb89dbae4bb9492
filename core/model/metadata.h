/* A model's metadata: texts by key, as safetensors has them. Models share the JSON object that
 * holds them, so a change makes a new one. */
#ifndef FX_CORE_MODEL_METADATA_H
#define FX_CORE_MODEL_METADATA_H

#include "core/base/json.h"
#include "core/model/model.h"

#define FX_METADATA_ROUND "round"
#define FX_METADATA_FORMAT "format"
/* What a masked sum leaves for the next round. It goes wherever that sum's values go in a proto or
 * a snapshot, and nowhere else. */
#define FX_METADATA_MAP "fx.map"
/* transformers refuses a file that names no framework, and takes this one. */
#define FX_DEFAULT_FRAMEWORK "pt"

/* Gives `model` the metadata of `source` in place of its own. */
void fx_metadata_share(fx_model *model, const fx_model *source);
/* Adds the texts of the object `entries`, which may be NULL. A whole number under "round" becomes
 * the model's round instead. */
fx_status fx_metadata_update(fx_model *model, const json_t *entries, fx_error *err);
/* Sets one entry, or removes it if `text` is NULL. */
fx_status fx_metadata_set(fx_model *model, const char *key, const char *text, fx_error *err);
/* Gives `model` the map of `source` in place of its own; none if that is NULL or has none. */
fx_status fx_metadata_take_map(fx_model *model, const fx_model *source, fx_error *err);
/* Gives `model` the entries that all the sources have alike. */
fx_status fx_metadata_merge(fx_model *model, const fx_model *const *sources, size_t count,
                            fx_error *err);

/* NULL if there is no such entry. */
const char *fx_metadata_get(const fx_model *model, const char *key);
/* False if it says no more than a model without any does. */
bool fx_metadata_matters(const fx_model *model);
/* Appends a JSON object. */
void fx_metadata_append(fx_buf *out, json_t *metadata);

#endif
