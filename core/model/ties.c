/* Finds the second names of tied weights. */
#include "core/model/ties.h"

#include "core/model/view.h"
#include "core/model/walk.h"

static fx_status compare_chunk(void *same, const fx_chunk *chunk, fx_error *err)
{
    (void)err;
    *(bool *)same &= fx_span_equal(chunk->values, chunk->peer_values);
    return FX_OK;
}

fx_status fx_tensors_equal(const fx_model *model, const fx_tensor *a, const fx_tensor *b,
                           bool *same, const fx_context *ctx, fx_error *err)
{
    *same = a->dtype == b->dtype && fx_tensor_same_shape(a, b);
    if (!*same)
        return FX_OK;
    fx_model *left = NULL, *right = NULL;
    fx_status st = fx_view_of_tensor(&left, model, a, err);
    if (st == FX_OK)
        st = fx_view_of_tensor(&right, model, b, err);
    if (st == FX_OK)
        st = fx_walk(left, &(fx_visitor){.finish = compare_chunk, .user = same, .peer = right}, ctx,
                     err);
    fx_model_free(left);
    fx_model_free(right);
    return st;
}

/* The position in its file of the first tensor that is the same memory, or SIZE_MAX. */
static size_t storage_of(const fx_model *model, const fx_tensor *tensor)
{
    fx_view_trace(&model, &tensor);
    return model->twins ? model->twins[tensor - model->tensors] : SIZE_MAX;
}

/* Matrices that begin with the same value throughout, as new ones may, are alike by chance. */
static fx_status are_equal_matrices(const fx_model *model, const fx_tensor *a, const fx_tensor *b,
                                    bool *equal, fx_error *err)
{
    *equal = false;
    if (a->rank != 2 || a->count < 2 || a->dtype != b->dtype || !fx_tensor_same_shape(a, b))
        return FX_OK;
    size_t size = fx_chunk_size(a, 0), width = fx_dtype_size(a->dtype);
    fx_scratch scratch = {0};
    uint8_t *first = fx_scratch_push(&scratch, size);
    fx_status st =
        first ? fx_model_read_first_chunk(model, a, first, &scratch, err) : fx_out_of_memory(err);
    bool varies = st == FX_OK && memcmp(first, first + width, size - width) != 0;
    fx_scratch_release(&scratch);
    return varies ? fx_tensors_equal(model, a, b, equal, &(fx_context){.threads = 1}, err) : st;
}

/* Sets `twin` to the view's tensor that `other` ties to `missing`, or to NULL. */
static fx_status find_twin(const fx_model *view, const fx_model *other, const fx_tensor *missing,
                           const fx_tensor **twin, fx_error *err)
{
    size_t storage = storage_of(other, missing);
    bool is_tied = false;
    for (const fx_tensor *t = other->tensors; !is_tied && t < other->tensors + other->count; t++) {
        *twin = fx_tensor_same_shape(t, missing) ? fx_model_find(view, t->name) : NULL;
        if (*twin && storage != SIZE_MAX)
            is_tied = storage_of(other, t) == storage;
        else if (*twin)
            FX_TRY(are_equal_matrices(other, missing, t, &is_tied, err));
    }
    *twin = is_tied ? *twin : NULL;
    return FX_OK;
}

fx_status fx_view_add_ties(fx_model *view, const fx_model *other, fx_error *err)
{
    size_t count = view->count;
    fx_tensor *tensors = FX_NEW(&view->arena, fx_tensor, count + other->count);
    if (!tensors)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < count; i++)
        tensors[i] = view->tensors[i];
    for (const fx_tensor *t = other->tensors; t < other->tensors + other->count; t++) {
        const fx_tensor *twin = NULL;
        if (fx_model_find(view, t->name))
            continue;
        FX_TRY(find_twin(view, other, t, &twin, err));
        if (!twin && storage_of(other, t) == SIZE_MAX)
            return FX_OK;
        if (twin) {
            tensors[count] = *twin;
            tensors[count++].name = t->name;
        }
    }
    view->tensors = tensors;
    view->count = count;
    return fx_model_index_names(view, err);
}
