/* Reads through to another model, casting on the way and keeping count of what that changes. */
#include "core/model/view.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>

#include "core/model/cast.h"
#include "core/model/distance.h"
#include "core/model/metadata.h"

/* What a cast did to a tensor. A pack may read a chunk several times, and it counts only once. */
typedef struct {
    fx_distance distance;
    bool *is_counted; /* For each chunk; NULL until one is cast. */
} changes;

typedef struct {
    const fx_model *base;
    const fx_tensor *first; /* Of the base's tensors that the view may show. */
    pthread_mutex_t lock;   /* Guards the next two. */
    changes *changes;       /* By distance from `first`. */
    fx_arena arena;
    bool is_guarded, is_exact;
} view_state;

static changes *changes_of(const fx_model *view, const fx_tensor *tensor)
{
    const view_state *state = view->state;
    return &state->changes[(const fx_tensor *)tensor->detail - state->first];
}

static fx_status count_change(const fx_reader *reader, uint64_t chunk, const fx_distance *change,
                              fx_error *err)
{
    view_state *state = reader->model->state;
    changes *total = changes_of(reader->model, reader->tensor);
    pthread_mutex_lock(&state->lock);
    if (!total->is_counted)
        total->is_counted = FX_NEW(&state->arena, bool, fx_tensor_chunks(reader->tensor));
    bool *is_counted = total->is_counted;
    if (is_counted && !is_counted[chunk]) {
        is_counted[chunk] = true;
        fx_distance_add(&total->distance, change);
    }
    pthread_mutex_unlock(&state->lock);
    return is_counted ? FX_OK : fx_out_of_memory(err);
}

/* An average of equal integers may miss them by a rounding error, and one of counters by more. */
static bool may_change(const fx_reader *reader, const fx_distance *change)
{
    static const double nearly_whole = 0.01;
    const view_state *state = reader->model->state;
    const fx_tensor *from = reader->source->tensor, *to = reader->tensor;
    if (!fx_dtype_is_float(from->dtype) || isinf(change->max_error))
        return false;
    if (fx_dtype_is_float(to->dtype))
        return !state->is_exact || from->role == FX_ROLE_COUNTER;
    return to->count == 1 || to->role == FX_ROLE_COUNTER || change->max_error < nearly_whole;
}

static fx_status refuse_change(const fx_reader *reader, const fx_distance *change, fx_error *err)
{
    const fx_tensor *from = reader->source->tensor;
    fx_dtype to = reader->tensor->dtype;
    if (isinf(change->max_error))
        return fx_fail_with_hint(
            err, FX_ERR_DATA,
            FX_HINT("'zstd' without 'narrow', or a .safetensors output, keeps its dtype; or give a "
                    "wider %s",
                    fx_option("dtype")),
            "tensor '%s' %s has a finite value that would become infinite as %s", from->name,
            fx_tensor_shape_label(from).text, fx_dtype_name(to));
    fx_error_set(err, "tensor '%s' is %s, and %s would change its values by up to %.3g", from->name,
                 fx_dtype_name(from->dtype), fx_dtype_name(to), change->max_error);
    if (fx_dtype_is_float(from->dtype) && fx_dtype_is_float(to))
        fx_error_hint(err, "%s zstd keeps them, and %s %s rounds them", fx_option("pipeline"),
                      fx_option("dtype"), fx_dtype_name(to));
    else
        fx_error_hint(err, "%s zstd, or a .safetensors output without a template, keeps them",
                      fx_option("pipeline"));
    return FX_ERR_DATA;
}

static fx_status read_cast(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                           fx_error *err)
{
    fx_reader *source = reader->source;
    fx_dtype from = source->tensor->dtype, to = reader->tensor->dtype;

    size_t count = fx_chunk_values(source->tensor, chunk);
    void *original = fx_scratch_push(scratch, fx_chunk_size(source->tensor, chunk));
    if (!original)
        return fx_out_of_memory(err);
    FX_TRY(fx_reader_read(source, chunk, original, scratch, err));
    if (!fx_cast(values, to, original, from, count))
        return fx_fail_with_hint(err, FX_ERR_DATA, "a .safetensors output keeps it as it is stored",
                                 "'%s': tensor '%s' has a value that %s cannot hold",
                                 reader->model->path, source->tensor->name, fx_dtype_name(to));

    const view_state *state = reader->model->state;
    fx_distance change = fx_distance_of(original, from, values, to, count);
    if (state->is_guarded && change.unequal && !may_change(reader, &change))
        return refuse_change(reader, &change, err);
    return count_change(reader, chunk, &change, err);
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    const view_state *state = reader->model->state;
    const fx_tensor *original = reader->tensor->detail;
    if (!fx_cast_exists(original->dtype, reader->tensor->dtype))
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "use a format or a pipeline that keeps its dtype, such as zstd",
            "'%s': tensor '%s' is %s, which cannot be cast to %s", reader->model->path,
            original->name, fx_dtype_name(original->dtype), fx_dtype_name(reader->tensor->dtype));
    FX_TRY(fx_reader_pass_on(reader, state->base, original, err));
    if (original->dtype != reader->tensor->dtype)
        reader->read = read_cast;
    return FX_OK;
}

static void release_state(void *state)
{
    fx_arena_release(&((view_state *)state)->arena);
}

static const fx_model_class view_class = {
    .open = open_reader, .release = release_state, .is_derived = true};

static fx_status view_range(fx_model **view, const fx_model *base, const fx_tensor *first,
                            size_t count, fx_error *err)
{
    FX_TRY(fx_model_new(view, base->path, err));
    fx_model *model = *view;
    view_state *state = FX_NEW(&model->arena, view_state, 1);
    changes *each = FX_NEW(&model->arena, changes, count);
    model->tensors = FX_NEW(&model->arena, fx_tensor, count);
    if (!state || !each || !model->tensors)
        return fx_out_of_memory(err);

    *state = (view_state){base, first, PTHREAD_MUTEX_INITIALIZER, .changes = each};
    model->class = &view_class;
    model->state = state;
    model->format = base->format;
    model->size = base->size;
    model->has_round = base->has_round;
    model->round = base->round;
    fx_metadata_share(model, base);
    model->omissions = base->omissions;
    model->omission_count = base->omission_count;
    for (size_t i = 0; i < count; i++)
        fx_view_append(model, &first[i]);
    return FX_OK;
}

fx_status fx_view_new(fx_model **view, const fx_model *base, fx_error *err)
{
    return view_range(view, base, base->tensors, base->count, err);
}

fx_status fx_view_of_tensor(fx_model **view, const fx_model *base, const fx_tensor *tensor,
                            fx_error *err)
{
    return view_range(view, base, tensor, 1, err);
}

fx_tensor *fx_view_append(fx_model *view, const fx_tensor *tensor)
{
    fx_tensor *added = &view->tensors[view->count++];
    *added = *tensor;
    added->detail = tensor;
    return added;
}

void fx_view_refuse_overflow(fx_model *view)
{
    ((view_state *)view->state)->is_guarded = true;
}

void fx_view_refuse_rounding(fx_model *view)
{
    view_state *state = view->state;
    state->is_guarded = state->is_exact = true;
}

const fx_model *fx_view_base(const fx_model *view)
{
    return ((const view_state *)view->state)->base;
}

bool fx_view_trace(const fx_model **model, const fx_tensor **tensor)
{
    bool is_cast = false;
    while ((*model)->class == &view_class) {
        const fx_tensor *original = (*tensor)->detail;
        is_cast |= original->dtype != (*tensor)->dtype;
        *tensor = original;
        *model = ((const view_state *)(*model)->state)->base;
    }
    return is_cast;
}

fx_reader *fx_view_source(fx_reader *reader)
{
    while (reader->model->class == &view_class)
        reader = reader->source;
    return reader;
}

void fx_view_report_casts(const fx_model *view, const fx_context *ctx)
{
    for (const fx_tensor *tensor = view->tensors; tensor < view->tensors + view->count; tensor++) {
        const fx_tensor *original = tensor->detail;
        const fx_distance *change = &changes_of(view, tensor)->distance;
        if (change->unequal)
            fx_warn(ctx,
                    "tensor '%s': the cast from %s to %s changed %" PRIu64 " of %" PRIu64
                    " value%s, by up to %.3g",
                    tensor->name, fx_dtype_name(original->dtype), fx_dtype_name(tensor->dtype),
                    change->unequal, tensor->count, fx_plural(tensor->count), change->max_error);
    }
}
