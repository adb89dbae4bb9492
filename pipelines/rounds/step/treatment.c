/* Finds batch norm's statistics by their place and sign, where tensors have numbers for names. */
#include "pipelines/rounds/step/treatment.h"

#include <ctype.h>

#include "core/model/cast.h"
#include "core/model/view.h"
#include "core/model/walk.h"

/* Scale, shift, mean and variance, in that order in both PyTorch and Keras. */
enum { VECTORS_OF_BATCH_NORM = 4 };

typedef struct {
    bool has_negative, has_positive;
} signs;

static fx_status note_signs(void *user, const fx_chunk *chunk, fx_error *err)
{
    (void)err;
    signs *seen = user;
    double block[FX_BLOCK];
    fx_blocks blocks = fx_blocks_over(chunk->values.data, chunk->tensor->dtype, chunk->count);
    for (size_t count; (count = fx_blocks_next(&blocks, block));) {
        for (size_t i = 0; i < count; i++) {
            seen->has_negative |= block[i] < 0;
            seen->has_positive |= block[i] > 0;
        }
    }
    return FX_OK;
}

static fx_status check_signs(const fx_model *base, const char *name, bool *is_positive,
                             fx_error *err)
{
    fx_model *view = NULL;
    signs seen = {0};
    fx_status st = fx_view_of_tensor(&view, base, fx_model_find(base, name), err);
    if (st == FX_OK)
        st = fx_walk(view, &(fx_visitor){.finish = note_signs, .user = &seen},
                     &(fx_context){.threads = 1}, err);
    fx_model_free(view);
    *is_positive = seen.has_positive && !seen.has_negative;
    return st;
}

/* Some frameworks keep a channel's statistics in a shape such as [1, 64, 1, 1]. */
static bool is_vector(const fx_tensor *tensor)
{
    size_t long_axes = 0;
    for (size_t i = 0; i < tensor->rank; i++)
        long_axes += tensor->shape[i] > 1;
    return long_axes <= 1;
}

/* As in "7", "arr_7" and "layers/norm/vars/3". */
static bool is_numbered(const fx_tensor *tensor)
{
    size_t length = strlen(tensor->name);
    return length && isdigit((unsigned char)tensor->name[length - 1]);
}

static bool are_of_one_layer(const fx_tensor *a, const fx_tensor *b)
{
    size_t stem = strlen(a->name);
    while (stem && isdigit((unsigned char)a->name[stem - 1]))
        stem--;
    return is_numbered(b) && strncmp(a->name, b->name, stem) == 0;
}

/* How many tensors of one layer and shape end with `last`. */
static size_t length_of_run(const fx_model *model, size_t last)
{
    const fx_tensor *end = &model->tensors[last];
    size_t length = 1;
    while (length <= last && length < VECTORS_OF_BATCH_NORM &&
           are_of_one_layer(end, end - length) && fx_tensor_same_shape(end, end - length))
        length++;
    return length;
}

/* Goes backwards, since one batch norm may follow straight on another. */
static void spare_numbered_statistics(const fx_model *model, bool *is_stepped,
                                      const bool *is_positive)
{
    size_t start_of_last_found = model->count;
    for (size_t t = model->count; t-- > 0;) {
        const fx_tensor *tensor = &model->tensors[t], *next = tensor + 1;
        if (t >= start_of_last_found || !is_positive[t] || !is_numbered(tensor))
            continue;
        size_t run = length_of_run(model, t);
        bool layer_goes_on = t + 1 < start_of_last_found && are_of_one_layer(tensor, next);
        bool has_counter = layer_goes_on && next->rank < tensor->rank;
        bool ends_run = !layer_goes_on || !fx_tensor_same_shape(tensor, next);
        /* OpenFL stores a scalar as a vector of one. */
        has_counter |= layer_goes_on && next->count == 1 && !is_stepped[t + 1];
        if (has_counter ? run < 2 : !ends_run || run < VECTORS_OF_BATCH_NORM)
            continue;
        is_stepped[t - 1] = is_stepped[t] = false;
        if (has_counter)
            is_stepped[t + 1] = false;
        start_of_last_found = t + 1 - run;
    }
}

fx_status fx_choose_treatments(fx_model *aggregate, const fx_model *base, bool *is_stepped,
                               bool *may_be_variance, const fx_context *ctx, fx_error *err)
{
    const fx_updates *updates;
    FX_TRY(fx_aggregate_updates(aggregate, &updates, ctx, err));
    for (size_t t = 0; t < aggregate->count; t++) {
        const fx_tensor *tensor = &aggregate->tensors[t];
        is_stepped[t] = fx_updates_is_weight(updates, t);
        may_be_variance[t] = false;
        if (fx_dtype_is_float(tensor->dtype) && is_vector(tensor) &&
            !fx_ends_with(tensor->name, "weight") && !fx_ends_with(tensor->name, "bias"))
            FX_TRY(check_signs(base, tensor->name, &may_be_variance[t], err));
    }
    spare_numbered_statistics(aggregate, is_stepped, may_be_variance);
    return FX_OK;
}
