/* What the files behind the public header, pipelines/api/fx.h, share. */
#ifndef FX_PIPELINES_API_API_H
#define FX_PIPELINES_API_API_H

#include <math.h>

#include "core/formats/format.h"
#include "pipelines/api/fx.h"
#include "pipelines/rounds/masks/roster.h"

/* A caller's fx_options, kept. Starts as {0}. */
typedef struct {
    fx_context ctx;
    _Atomic fx_readers readers;
    fx_keyring keys;
    const char *const *bases; /* Not kept: valid only during the call that gave them. */
    fx_arena arena;
} fx_caller;

/* A struct that gains fields from release to release. */
typedef struct {
    const char *name;
    size_t size, first_size; /* In this library, and in the release that brought it. */
} fx_growing;

/* The struct first ended with this field, which is a pointer. */
#define FX_GROWING(type, last)                                                                   \
    {                                                                                            \
        .name = #type, .size = sizeof(type), .first_size = offsetof(type, last) + sizeof(void *) \
    }

/* Reads `given_size` bytes of a caller's struct, and takes any field past them as zero. `given`
 * may be NULL. */
fx_status fx_growing_copy(void *copy, fx_growing type, const void *given, size_t given_size,
                          fx_error *err);

fx_status fx_caller_init(fx_caller *caller, const fx_options *options, size_t options_size,
                         fx_error *err);
void fx_caller_release(fx_caller *caller);

struct fx_pipe {
    fx_caller caller;
    fx_pipeline pipeline;
    fx_roster *roster; /* Just if it masks. It is read once. */
    fx_pipe *lender;   /* Optional: a pipe that it holds, and whose `caller` it borrows. */
    /* A model has borne out its globs. Later ones may be mere parts, such as an optimizer's state.
     */
    _Atomic bool globs_matched;
    _Atomic size_t sharers; /* Holders besides the first. */
};

/* Adds a holder, who must free it too. */
static inline fx_pipe *fx_pipe_share(const fx_pipe *pipe)
{
    ((fx_pipe *)pipe)->sharers++;
    return (fx_pipe *)pipe;
}

/* A keyring that is loaded is never written to. */
static inline fx_keyring *fx_pipe_keys(const fx_pipe *pipe)
{
    return (fx_keyring *)&pipe->caller.keys;
}

static inline fx_read_options fx_pipe_reading(const fx_pipe *pipe)
{
    return (fx_read_options){.ctx = &pipe->caller.ctx,
                             .keys = fx_pipe_keys(pipe),
                             .encrypted_only = fx_pipeline_encrypts(&pipe->pipeline)};
}

/* Refuses an encrypted model unless the pipe encrypts, since what its party writes is plain. */
fx_status fx_pipe_check_may_read(const fx_pipe *pipe, const fx_model *model, fx_error *err);

/* A view of the model in the dtypes that the pipe stores. Free it even after a failure. */
fx_status fx_pipe_cast(fx_model **view, const fx_pipe *pipe, const fx_model *model, fx_error *err);
/* For a view from that, of a model over arrays, once it has been read. */
void fx_pipe_report_casts(const fx_pipe *pipe, const fx_model *view);

fx_status fx_take_dtype(const char *name, fx_dtype *dtype, fx_error *err);
/* A model that borrows the arrays' values: each tensor's `detail` points to its own. Its names are
 * indexed. Free it even after a failure. */
fx_status fx_model_over_arrays(fx_model **model, const fx_array *arrays, size_t count,
                               fx_error *err);
/* NULL unless the model is one over arrays. */
void *fx_values_in_memory(const fx_model *model, const fx_tensor *tensor);
/* The same model, under the name that errors will give it. It owns nothing, and is never freed. */
static inline fx_model fx_model_alias(const fx_model *over_arrays, const char *name)
{
    fx_model alias = *over_arrays;
    alias.path = name;
    return alias;
}

/* Copies one chunk to its place among the `values` of its tensor. */
void fx_place_chunk(void *values, const fx_tensor *tensor, uint64_t index, const void *chunk);
/* Without the data. */
fx_array fx_array_describing(const fx_tensor *tensor);
/* Fails with FX_ERR_BASE for a difference that has no base attached. */
fx_status fx_require_base(const fx_model *model, fx_error *err);
/* Reads one of the model's tensors as `dtype`. */
fx_status fx_array_read(fx_array **array, const fx_model *model, const fx_tensor *tensor,
                        fx_dtype dtype, const fx_context *ctx, fx_error *err);

#endif
