/* A row of a head or an embedding means what the folder's labels and tokens say, so two rows have
 * an average only if those agree. */
#ifndef FX_PIPELINES_ROUNDS_AGREE_MEANING_H
#define FX_PIPELINES_ROUNDS_AGREE_MEANING_H

#include "core/model/model.h"

/* Compares those of the models, or of what they are views of, that were opened as folders. */
fx_status fx_meaning_check(const fx_model *const *models, size_t count, fx_error *err);

#endif
