/* A narrow reference must not round a global model: small updates would never add up. */
#include "core/model/distance.h"
#include "core/model/rearrange.h"
#include "core/model/view.h"
#include "core/model/walk.h"

static fx_dtype precise_dtype(const fx_tensor *tensor)
{
    return ((const fx_tensor *)tensor->detail)->dtype == FX_F64 ? FX_F64 : FX_F32;
}

static bool may_round(const fx_tensor *tensor)
{
    const fx_tensor *original = tensor->detail;
    return original->dtype != tensor->dtype && fx_dtype_is_float(tensor->dtype) &&
           fx_dtype_size(tensor->dtype) < fx_dtype_size(precise_dtype(tensor));
}

/* Stops the walk at the first chunk that the cast changes. */
static fx_status find_rounded(void *rounded, const fx_chunk *chunk, fx_error *err)
{
    const fx_tensor *original = chunk->tensor->detail;
    if (!fx_distance_of(chunk->peer_values.data, original->dtype, chunk->values.data,
                        chunk->tensor->dtype, chunk->count)
             .unequal)
        return FX_OK;
    *(const char **)rounded = chunk->tensor->name;
    return fx_reject(err, "it would be rounded");
}

fx_status fx_view_keep_precision(fx_model *view, const fx_tensor **rounded, const fx_context *ctx,
                                 fx_error *err)
{
    fx_model *narrow = NULL, *wide = NULL;
    const char *name = NULL;
    fx_status st = fx_view_new(&narrow, fx_view_base(view), err);
    if (st == FX_OK)
        st = fx_view_new(&wide, fx_view_base(view), err);
    if (st != FX_OK)
        goto done;
    narrow->count = wide->count = 0;
    narrow->tensors = FX_NEW(&narrow->arena, fx_tensor, view->count); /* With tied names. */
    wide->tensors = FX_NEW(&wide->arena, fx_tensor, view->count);
    if (!narrow->tensors || !wide->tensors) {
        st = fx_out_of_memory(err);
        goto done;
    }
    for (const fx_tensor *t = view->tensors; t < view->tensors + view->count; t++) {
        if (may_round(t)) {
            narrow->tensors[narrow->count++] = *t;
            fx_view_append(wide, t->detail);
        }
    }
    if (narrow->count)
        st = fx_walk(narrow, &(fx_visitor){.finish = find_rounded, .user = &name, .peer = wide},
                     ctx, err);
    for (size_t i = 0; name && i < view->count; i++)
        if (may_round(&view->tensors[i]))
            view->tensors[i].dtype = precise_dtype(&view->tensors[i]);
done:
    *rounded = name ? fx_model_find(view, name) : NULL;
    fx_model_free(narrow);
    fx_model_free(wide);
    return name ? FX_OK : st;
}
