/* Between a caller's arrays and models. */
#include <inttypes.h>
#include <stdlib.h>

#include "core/base/limits.h"
#include "core/model/ties.h"
#include "core/model/view.h"
#include "core/model/walk.h"
#include "pipelines/api/api.h"

/* The values are an allocation of their own, so that they are aligned. */
typedef struct {
    fx_array array;
    uint64_t shape[FX_MAX_RANK];
    char name[];
} owned_array;

fx_status fx_take_dtype(const char *name, fx_dtype *dtype, fx_error *err)
{
    if (name && fx_dtype_find(name, dtype))
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_USAGE,
                             "give booleans, integers, floats or complex numbers",
                             "fx has no dtype '%s'", name ? name : "");
}

static size_t offset_of(const fx_tensor *tensor, uint64_t chunk)
{
    return chunk * FX_CHUNK_VALUES * fx_dtype_size(tensor->dtype);
}

static fx_status read_borrowed(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                               fx_error *err)
{
    (void)scratch, (void)err;
    const fx_tensor *tensor = reader->tensor;
    if (tensor->count)
        memcpy(values, (const uint8_t *)tensor->detail + offset_of(tensor, chunk),
               fx_chunk_size(tensor, chunk));
    return FX_OK;
}

static fx_status open_borrowed(fx_reader *reader, fx_error *err)
{
    (void)err;
    reader->read = read_borrowed;
    return FX_OK;
}

static const fx_model_class borrowed = {.reader_size = sizeof(fx_reader), .open = open_borrowed};

void *fx_values_in_memory(const fx_model *model, const fx_tensor *tensor)
{
    return model->class == &borrowed ? (void *)tensor->detail : NULL;
}

static fx_status add_array(fx_model *model, const fx_array *array, fx_error *err)
{
    fx_tensor tensor = {.name = array->name ? array->name : "",
                        .rank = array->rank,
                        .shape = array->shape,
                        .detail = array->data};
    FX_TRY(fx_take_dtype(array->dtype, &tensor.dtype, err));
    FX_TRY(fx_model_add(model, &tensor, err));

    uint64_t needed = fx_tensor_size(&model->tensors[model->count - 1]);
    if (needed != array->size)
        return fx_fail(err, FX_ERR_USAGE, "the array has %zu bytes, and %s %s takes %" PRIu64,
                       array->size, array->dtype, fx_tensor_shape_label(&tensor).text, needed);
    return FX_OK;
}

fx_status fx_model_over_arrays(fx_model **model, const fx_array *arrays, size_t count,
                               fx_error *err)
{
    FX_TRY(fx_model_new(model, "", err));
    (*model)->class = &borrowed;
    for (size_t i = 0; i < count; i++) {
        fx_status st = add_array(*model, &arrays[i], err);
        FX_TRY(arrays[i].name ? fx_wrap(err, st, "tensor '%s'", arrays[i].name) : st);
    }
    FX_TRY(fx_model_tie_by_detail(*model, err));
    return fx_model_index_names(*model, err);
}

void fx_place_chunk(void *values, const fx_tensor *tensor, uint64_t index, const void *chunk)
{
    if (tensor->count)
        memcpy((uint8_t *)values + offset_of(tensor, index), chunk, fx_chunk_size(tensor, index));
}

fx_array fx_array_describing(const fx_tensor *tensor)
{
    return (fx_array){tensor->name, fx_dtype_name(tensor->dtype), tensor->rank, tensor->shape,
                      NULL,         fx_tensor_size(tensor)};
}

static fx_status allocate(fx_array **array, const fx_tensor *tensor, fx_error *err)
{
    size_t name_size = strlen(tensor->name) + 1;
    owned_array *owned = malloc(sizeof *owned + name_size);
    if (!owned)
        return fx_out_of_memory(err);
    *array = &owned->array;
    owned->array = fx_array_describing(tensor);
    owned->array.name = memcpy(owned->name, tensor->name, name_size);
    owned->array.shape = memcpy(owned->shape, tensor->shape, tensor->rank * sizeof *tensor->shape);
    owned->array.data = fx_allocate_large(FX_MAX(owned->array.size, (size_t)1));
    return owned->array.data ? FX_OK : fx_out_of_memory(err);
}

static fx_status place_chunk(void *values, fx_chunk *chunk, fx_scratch *scratch, fx_error *err)
{
    (void)scratch, (void)err;
    fx_place_chunk(values, chunk->tensor, chunk->index, chunk->values.data);
    return FX_OK;
}

fx_status fx_array_read(fx_array **array, const fx_model *model, const fx_tensor *tensor,
                        fx_dtype dtype, const fx_context *ctx, fx_error *err)
{
    fx_model *view = NULL;
    *array = NULL;
    fx_status st = fx_view_of_tensor(&view, model, tensor, err);
    if (st == FX_OK) {
        view->tensors[0].dtype = dtype;
        st = allocate(array, view->tensors, err);
    }
    if (st == FX_OK)
        st = fx_walk(view, &(fx_visitor){.work = place_chunk, .user = (*array)->data}, ctx, err);
    fx_model_free(view);
    if (st != FX_OK) {
        fx_array_free(*array);
        *array = NULL;
    }
    return st;
}

fx_status fx_array_cast(const fx_array *array, const char *dtype, fx_array **result, fx_error *err)
{
    fx_model *model = NULL;
    fx_dtype wanted;
    *result = NULL;
    FX_TRY(fx_take_dtype(dtype, &wanted, err));
    fx_status st = fx_model_over_arrays(&model, array, 1, err);
    if (st == FX_OK)
        st = fx_array_read(result, model, model->tensors, wanted, &(fx_context){0}, err);
    fx_model_free(model);
    return st;
}

void fx_array_free(fx_array *array)
{
    if (array)
        free(array->data);
    free(array);
}
