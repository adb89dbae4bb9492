/* Finds the second names of tied weights. */
#include "core/model/ties.h"

#include <stdlib.h>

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

/* Where a tensor's values come from. */
typedef struct {
    uintptr_t memory;
    bool is_cast;
    const fx_tensor *tensor;
} source;

typedef source source_fn(const fx_model *model, const fx_tensor *tensor);

static source beneath_views(const fx_model *model, const fx_tensor *tensor)
{
    const fx_tensor *origin = tensor;
    bool is_cast = fx_view_trace(&model, &origin);
    size_t first = fx_first_twin(model->twins, (size_t)(origin - model->tensors));
    return (source){(uintptr_t)&model->tensors[first], is_cast, tensor};
}

static source by_detail(const fx_model *model, const fx_tensor *tensor)
{
    (void)model;
    return (source){(uintptr_t)tensor->detail, .tensor = tensor};
}

static bool are_tied(source a, source b)
{
    return a.memory && a.memory == b.memory && a.is_cast == b.is_cast && a.tensor->count &&
           a.tensor->dtype == b.tensor->dtype && fx_tensor_same_shape(a.tensor, b.tensor);
}

static int compare_sources(const void *left, const void *right)
{
    const source *a = left, *b = right;
    if (a->memory != b->memory)
        return a->memory < b->memory ? -1 : 1;
    return (a->tensor > b->tensor) - (a->tensor < b->tensor);
}

static fx_status tie(size_t **twins, size_t count, size_t twin, size_t first, fx_arena *arena,
                     fx_error *err)
{
    if (!*twins) {
        if (!(*twins = FX_NEW(arena, size_t, count)))
            return fx_out_of_memory(err);
        for (size_t i = 0; i < count; i++)
            (*twins)[i] = i;
    }
    (*twins)[twin] = (*twins)[first];
    return FX_OK;
}

static fx_status group(size_t **twins, const fx_model *model, source_fn *source_of, fx_arena *arena,
                       fx_error *err)
{
    source *all = calloc(model->count + 1, sizeof *all);
    if (!all)
        return fx_out_of_memory(err);
    for (size_t i = 0; i < model->count; i++)
        all[i] = source_of(model, &model->tensors[i]);
    qsort(all, model->count, sizeof *all, compare_sources);
    fx_status st = FX_OK;
    *twins = NULL;
    for (size_t i = 1, first = 0; st == FX_OK && i < model->count; i++) {
        if (are_tied(all[first], all[i]))
            st = tie(twins, model->count, (size_t)(all[i].tensor - model->tensors),
                     (size_t)(all[first].tensor - model->tensors), arena, err);
        else
            first = i;
    }
    free(all);
    return st;
}

fx_status fx_ties_find(size_t **twins, const fx_model *model, fx_arena *arena, fx_error *err)
{
    return group(twins, model, beneath_views, arena, err);
}

fx_status fx_model_tie(fx_model *model, size_t twin, size_t first, fx_error *err)
{
    return tie(&model->twins, model->count, twin, first, &model->arena, err);
}

fx_status fx_model_tie_by_detail(fx_model *model, fx_error *err)
{
    return group(&model->twins, model, by_detail, &model->arena, err);
}

typedef struct {
    fx_model *model;
    const fx_model *const *inputs;
    size_t count;
    fx_context quiet;
} heir;

static fx_status inherit_tie(const heir *h, const char *name, const char *other_name, fx_error *err)
{
    fx_model *model = h->model;
    const fx_tensor *a = fx_model_find(model, name), *b = fx_model_find(model, other_name);
    if (!a || !b || a->dtype != b->dtype || a->role != b->role || !fx_tensor_same_shape(a, b))
        return FX_OK;
    size_t twin = (size_t)(FX_MAX(a, b) - model->tensors);
    size_t first = (size_t)(FX_MIN(a, b) - model->tensors);
    bool holds = fx_first_twin(model->twins, twin) == twin;
    for (size_t i = 0; holds && i < h->count; i++) {
        const fx_model *input = h->inputs[i];
        a = input ? fx_model_find(input, name) : NULL;
        b = input ? fx_model_find(input, other_name) : NULL;
        if (!a || !b)
            holds = a == b;
        else if (!are_tied(beneath_views(input, a), beneath_views(input, b)))
            FX_TRY(fx_tensors_equal(input, a, b, &holds, &h->quiet, err));
    }
    return holds ? fx_model_tie(model, twin, first, err) : FX_OK;
}

fx_status fx_model_inherit_ties(fx_model *model, const fx_model *const *inputs, size_t count,
                                const fx_context *ctx, fx_error *err)
{
    heir h = {model, inputs, count, {.threads = ctx->threads}};
    for (size_t i = 0; i < count; i++) {
        size_t *twins = NULL;
        if (inputs[i])
            FX_TRY(fx_ties_find(&twins, inputs[i], &model->arena, err));
        for (size_t t = 0; twins && t < inputs[i]->count; t++)
            if (twins[t] != t)
                FX_TRY(inherit_tie(&h, inputs[i]->tensors[t].name,
                                   inputs[i]->tensors[twins[t]].name, err));
    }
    for (size_t t = 0; model->twins && t < model->count; t++) /* A first may have become a twin. */
        model->twins[t] = model->twins[model->twins[t]];
    return FX_OK;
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
