/* Keeps the JSON files of a template's folder true when its copy has another dtype. */
#ifndef FX_CORE_FORMATS_SHARDS_RETYPE_H
#define FX_CORE_FORMATS_SHARDS_RETYPE_H

#include "core/base/outfile.h"
#include "core/model/model.h"

/* A tensor of the model that has another dtype in the template, or NULL. */
const fx_tensor *fx_first_retyped(const fx_model *model, const fx_model *template);

/* Copies a config or an index, with the dtype and the size that it states replaced. */
fx_status fx_copy_retyped(const fx_input *json, fx_dtype dtype, uint64_t total_size,
                          fx_outfile *out, fx_error *err);

#endif
