/* What the files behind the public header, core/fx.h, share. */
#ifndef FX_PIPELINES_API_API_H
#define FX_PIPELINES_API_API_H

#include "pipelines/pipeline.h"

/* A caller's fx_options, kept. Starts as {0}. */
typedef struct {
    fx_context ctx;
    fx_keyring keys;
    const char *const *bases; /* Not kept: valid only during the call that gave them. */
    fx_arena arena;
} fx_caller;

#define FX_RELEASE1_OPTIONS_SIZE (offsetof(fx_options, user) + sizeof(void *))

/* Reads `options_size` bytes of the options, and takes any field past them as zero. */
fx_status fx_caller_init(fx_caller *caller, const fx_options *options, size_t options_size,
                         fx_error *err);
void fx_caller_release(fx_caller *caller);

struct fx_pipe {
    fx_caller caller;
    fx_pipeline pipeline;
};

/* A keyring that is loaded is never written to. */
static inline fx_keyring *fx_pipe_keys(const fx_pipe *pipe)
{
    return (fx_keyring *)&pipe->caller.keys;
}

/* A view of the model in the dtypes that the pipe stores. Free it even after a failure. */
fx_status fx_pipe_cast(fx_model **view, const fx_pipe *pipe, const fx_model *model, fx_error *err);
/* For a view from that, of a model over arrays, once it has been read. */
void fx_pipe_report_casts(const fx_pipe *pipe, const fx_model *view);

/* A model that borrows the arrays' values: each tensor's `detail` points to its own. Its names are
 * indexed. Free it even after a failure. */
fx_status fx_model_over_arrays(fx_model **model, const fx_array *arrays, size_t count,
                               fx_error *err);
/* Copies one chunk to its place among the `values` of its tensor. */
void fx_place_chunk(void *values, const fx_tensor *tensor, uint64_t index, const void *chunk);
/* Without the data. */
fx_array fx_array_describing(const fx_tensor *tensor);
/* Reads one of the model's tensors as `dtype`. */
fx_status fx_array_read(fx_array **array, const fx_model *model, const fx_tensor *tensor,
                        fx_dtype dtype, const fx_context *ctx, fx_error *err);

#endif
