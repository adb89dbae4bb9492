/* What the files behind the public header, core/fx.h, share. */
#ifndef FX_PIPELINES_API_API_H
#define FX_PIPELINES_API_API_H

#include "core/keys/keyring.h"
#include "core/model/model.h"

/* A caller's fx_options, kept. Starts as {0}. */
typedef struct {
    fx_context ctx;
    fx_keyring keys;
    fx_arena arena;
} fx_caller;

#define FX_RELEASE1_OPTIONS_SIZE (offsetof(fx_options, user) + sizeof(void *))

/* Reads `options_size` bytes of the options, and takes any field past them as zero. */
fx_status fx_caller_init(fx_caller *caller, const fx_options *options, size_t options_size,
                         fx_error *err);
void fx_caller_release(fx_caller *caller);

/* A model of one tensor, which borrows the array's values. Free it even after a failure. */
fx_status fx_model_over_array(fx_model **model, const fx_array *array, fx_error *err);
/* Without the data. */
fx_array fx_array_describing(const fx_tensor *tensor);
/* Reads one of the model's tensors as `dtype`. */
fx_status fx_array_read(fx_array **array, const fx_model *model, const fx_tensor *tensor,
                        fx_dtype dtype, const fx_context *ctx, fx_error *err);

#endif
