/* Between a model and its plain difference from a base, computed while it is read. */
#include "core/model/cast.h"
#include "core/model/counterpart.h"
#include "core/model/distance.h"
#include "core/model/view.h"
#include "core/model/walk.h"
#include "pipelines/api/snapshot.h"
#include "pipelines/rounds/combine/sum.h"

typedef fx_status build_fn(fx_snapshot *result, const fx_model *base, const fx_model *other,
                           fx_error *err);

static fx_status derive(fx_snapshot **result, build_fn *build, fx_snapshot *base,
                        fx_snapshot *other, fx_error *err)
{
    FX_TRY(fx_snapshot_begin_lazy(result, err));
    (*result)->sources[0] = fx_snapshot_share(base);
    (*result)->sources[1] = fx_snapshot_share(other);
    FX_TRY(build(*result, base->model, other->model, err));
    FX_TRY(fx_model_index_names((*result)->model, err));
    FX_TRY(fx_snapshot_label(*result, other->model->round, fx_span_of(other->subject), err));
    return fx_snapshot_seal(*result, fx_snapshot_context(base), err);
}

/* A sum is no narrower than its update, which would else be rounded away. */
static fx_status build_sum(fx_snapshot *result, const fx_model *base, const fx_model *update,
                           fx_error *err)
{
    fx_model *exact = NULL;
    fx_status st = fx_sum_new(&exact, base, update, err);
    if (st == FX_OK)
        st = fx_view_new(&result->model, exact, err);
    if (st != FX_OK) {
        fx_model_free(exact);
        return st;
    }
    result->model->owned = exact;
    for (size_t i = 0; i < update->count; i++) {
        fx_dtype dtype = fx_model_find(base, update->tensors[i].name)->dtype;
        if (!fx_dtype_is_complex(dtype))
            result->model->tensors[i].dtype =
                dtype == update->tensors[i].dtype ? dtype : fx_sum_result_dtype(dtype);
    }
    return FX_OK;
}

fx_status fx_snapshot_plus(fx_snapshot **sum, fx_snapshot *base, fx_snapshot *update, fx_error *err)
{
    return fx_snapshot_result(sum, derive(sum, build_sum, base, update, err));
}

typedef struct {
    fx_reader reader; /* Its source is the model. */
    fx_reader *base;
} update_reader;

/* Equal infinities, as in a mask, have not changed. */
static void subtract_floats(uint8_t *values, const uint8_t *base, fx_dtype dtype, size_t count)
{
    dtype = fx_real_parts(dtype, &count);
    for (size_t done = 0; done < count; done += FX_BLOCK) {
        double now[FX_BLOCK], then[FX_BLOCK];
        size_t length = FX_MIN(count - done, (size_t)FX_BLOCK), at = done * fx_dtype_size(dtype);
        fx_cast(now, FX_F64, values + at, dtype, length);
        fx_cast(then, FX_F64, base + at, dtype, length);
        for (size_t i = 0; i < length; i++)
            now[i] = now[i] == then[i] ? 0 : now[i] - then[i];
        fx_cast(values + at, dtype, now, FX_F64, length);
    }
}

/* They wrap around, as NumPy's do. A boolean says whether it has changed. */
static void subtract_integers(uint8_t *values, const uint8_t *base, fx_dtype dtype, size_t count)
{
    size_t width = fx_dtype_size(dtype);
    for (size_t at = 0; at < count * width; at += width) {
        uint64_t now = 0, then = 0;
        memcpy(&now, values + at, width);
        memcpy(&then, base + at, width);
        now = dtype == FX_BOOL ? now != then : now - then;
        memcpy(values + at, &now, width);
    }
}

static fx_status read_update(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                             fx_error *err)
{
    const fx_tensor *tensor = reader->tensor;
    void *base = fx_scratch_push(scratch, fx_chunk_size(tensor, chunk));
    if (!base)
        return fx_out_of_memory(err);
    FX_TRY(fx_reader_read(reader->source, chunk, values, scratch, err));
    FX_TRY(fx_reader_read(((update_reader *)reader)->base, chunk, base, scratch, err));
    (fx_tensor_holds_integers(tensor) ? subtract_integers : subtract_floats)(
        values, base, tensor->dtype, fx_chunk_values(tensor, chunk));
    return FX_OK;
}

static void release_update(fx_reader *reader)
{
    fx_reader_free(((update_reader *)reader)->base);
}

/* The state is the model, and `owned` is the base, lined up with that. */
static fx_status open_update(fx_reader *reader, fx_error *err)
{
    const fx_model *model = reader->model->state, *base = reader->model->owned;
    const fx_tensor *tensor = reader->tensor->detail;
    reader->read = read_update;
    reader->release = release_update;
    FX_TRY(fx_reader_open_source(reader, &reader->source, model, tensor, err));
    return fx_reader_open_source(reader, &((update_reader *)reader)->base, base,
                                 &base->tensors[tensor - model->tensors], err);
}

static fx_status build_update(fx_snapshot *result, const fx_model *base, const fx_model *model,
                              fx_error *err)
{
    static const fx_model_class class = {sizeof(update_reader), open_update, .is_derived = true};
    FX_TRY(fx_model_new(&result->model, model->path, err));
    fx_model *update = result->model;
    update->class = &class;
    update->state = (void *)model;
    FX_TRY(fx_counterpart_new(&update->owned, model, base, err));
    for (size_t i = 0; i < model->count; i++) {
        fx_tensor tensor = model->tensors[i];
        if (!fx_counterpart_exists(&update->owned->tensors[i]))
            return fx_fail_with_hint(err, FX_ERR_DATA, "give the model that the round started from",
                                     "the base has no tensor like '%s' %s", tensor.name,
                                     fx_tensor_shape_label(&tensor).text);
        tensor.detail = &model->tensors[i];
        FX_TRY(fx_model_add(update, &tensor, err));
    }
    return FX_OK;
}

fx_status fx_snapshot_minus(fx_snapshot **update, fx_snapshot *model, fx_snapshot *base,
                            fx_error *err)
{
    return fx_snapshot_result(update, derive(update, build_update, base, model, err));
}

typedef struct {
    fx_distance distance;
    uint64_t count;
} comparison;

/* Statistics and masks could outweigh all that is learnt. */
static fx_status measure_chunk(void *user, fx_chunk *chunk, fx_scratch *scratch, fx_error *err)
{
    (void)user, (void)scratch;
    fx_dtype dtype = chunk->tensor->dtype;
    comparison part = {0};
    if (fx_dtype_is_float(dtype) && chunk->tensor->role == FX_ROLE_WEIGHT &&
        fx_counterpart_exists(chunk->peer))
        part = (comparison){
            fx_distance_of(chunk->values.data, dtype, chunk->peer_values.data, dtype, chunk->count),
            chunk->count};
    if (!isfinite(part.distance.max_error))
        part = (comparison){0};
    fx_buf_append(&chunk->result, &part, sizeof part);
    return fx_buf_check(&chunk->result, err);
}

static fx_status add_measure(void *user, const fx_chunk *chunk, fx_error *err)
{
    (void)err;
    comparison *total = user;
    const comparison *part = (const void *)chunk->result.data;
    fx_distance_add(&total->distance, &part->distance);
    total->count += part->count;
    return FX_OK;
}

fx_status fx_snapshot_relate(fx_relation *relation, const fx_snapshot *model,
                             const fx_snapshot *base, fx_error *err)
{
    fx_model *peer = NULL;
    comparison total = {0};
    fx_status st = fx_counterpart_new(&peer, model->model, base->model, err);
    if (st == FX_OK)
        st = fx_walk(model->model, &(fx_visitor){measure_chunk, add_measure, &total, .peer = peer},
                     fx_snapshot_context(base), err);
    fx_model_free(peer);
    fx_kinship kin =
        total.distance.unequal ? fx_distance_kinship(&total.distance, total.count) : FX_KIN_SAME;
    bool lacks_base = kin == FX_KIN_LOST || kin == FX_KIN_SMALL;
    *relation = kin <= FX_KIN_NEAR ? FX_TRAINED_FROM_BASE
                : lacks_base       ? FX_DIFFERENCE_FROM_BASE
                                   : FX_UNRELATED_TO_BASE;
    return st;
}
