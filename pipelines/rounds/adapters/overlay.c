/* Shows a module's places or its result as tensors, and passes all others on. */
#include "pipelines/rounds/adapters/overlay.h"

#include "core/model/metadata.h"

/* The `detail` of each tensor. */
typedef struct {
    const fx_model *beneath;
    const fx_tensor *original;
    const double *place;
    const fx_module *module; /* For a factor of the result. */
    fx_side side;
} origin;

typedef struct {
    fx_reader reader;
    fx_stack stack;
} overlay_reader;

static fx_status read_place(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                            fx_error *err)
{
    (void)scratch, (void)err;
    const origin *from = reader->tensor->detail;
    memcpy(values, from->place + chunk * FX_CHUNK_VALUES, fx_chunk_size(reader->tensor, chunk));
    return FX_OK;
}

static fx_status read_factor(fx_reader *reader, uint64_t chunk, void *values, fx_scratch *scratch,
                             fx_error *err)
{
    return fx_stack_mix(&((overlay_reader *)reader)->stack, reader->tensor, chunk, values, scratch,
                        err);
}

static void release_reader(fx_reader *reader)
{
    fx_buf_release(&((overlay_reader *)reader)->stack.floats);
}

static fx_status open_reader(fx_reader *reader, fx_error *err)
{
    const origin *from = reader->tensor->detail;
    if (!from->place && !from->module)
        return fx_reader_pass_on(reader, from->beneath, from->original, err);
    reader->read = from->place ? read_place : read_factor;
    reader->release = release_reader;
    if (from->place)
        return FX_OK;
    fx_stack *stack = &((overlay_reader *)reader)->stack;
    fx_scratch scratch = {0};
    fx_status st = fx_stack_load(stack, from->module, from->side, &scratch, err);
    fx_scratch_release(&scratch);
    reader->sequential = stack->is_sequential;
    return st;
}

static const fx_model_class overlay_class = {
    .reader_size = sizeof(overlay_reader), .open = open_reader, .is_derived = true};

/* Its state is its tensors' origins. */
static fx_status overlay_new(fx_model **overlay, const fx_model *beneath, fx_error *err)
{
    FX_TRY(fx_model_new(overlay, beneath->path, err));
    fx_model *model = *overlay;
    origin *origins = model->state = FX_NEW(&model->arena, origin, beneath->count);
    model->tensors = FX_NEW(&model->arena, fx_tensor, beneath->count);
    if (!origins || !model->tensors)
        return fx_out_of_memory(err);
    model->class = &overlay_class;
    model->format = beneath->format;
    model->has_round = beneath->has_round;
    model->round = beneath->round;
    model->omissions = beneath->omissions;
    model->omission_count = beneath->omission_count;
    model->count = beneath->count;
    fx_metadata_share(model, beneath);
    for (size_t t = 0; t < model->count; t++) {
        origins[t] = (origin){.beneath = beneath, .original = &beneath->tensors[t]};
        model->tensors[t] = beneath->tensors[t];
        model->tensors[t].detail = &origins[t];
    }
    return fx_model_index_names(model, err);
}

/* Gives the namesake of `like`, if there is one, its shape, its dtype and another origin. */
static fx_status replace(fx_model *model, fx_tensor like, origin from, fx_error *err)
{
    const fx_tensor *found = fx_model_find(model, like.name);
    if (!found)
        return FX_OK;
    origin *origins = model->state;
    size_t t = (size_t)(found - model->tensors);
    origins[t] = from;
    model->tensors[t] = (fx_tensor){
        .name = found->name,
        .dtype = like.dtype,
        .rank = like.rank,
        .shape = fx_arena_copy(&model->arena, like.shape, like.rank * sizeof *like.shape),
        .detail = &origins[t],
        .role = FX_ROLE_WEIGHT,
        .role_source = FX_ROLE_STATED};
    return model->tensors[t].shape ? fx_tensor_count_values(&model->tensors[t], err)
                                   : fx_out_of_memory(err);
}

fx_status fx_overlay_places(fx_model **stand_in, const fx_module *modules, size_t count,
                            size_t member, fx_error *err)
{
    static const double zero = 0;
    FX_TRY(overlay_new(stand_in, modules->members[member].model, err));
    for (const fx_module *module = modules; module < modules + count; module++)
        for (fx_side side = FX_LEFT; !module->is_plain && side <= FX_RIGHT; side++) {
            uint64_t size = side == FX_LEFT ? module->count : 1;
            fx_tensor like = {module->names[side], FX_F64, .rank = 1, .shape = &size};
            origin from = {.place = side == FX_LEFT ? module->places + member * size : &zero};
            FX_TRY(replace(*stand_in, like, from, err));
        }
    return FX_OK;
}

/* A new basis changes every value, so a narrow dtype would round the whole product anew. */
static fx_status replace_by_factor(fx_model *model, const fx_module *module, fx_side side,
                                   fx_error *err)
{
    fx_tensor like = *module->lead->factors[side];
    uint64_t *shape = fx_arena_copy(&model->arena, like.shape, like.rank * sizeof *shape);
    if (!shape)
        return fx_out_of_memory(err);
    shape[side == FX_LEFT ? module->left_axis : 0] = module->rank;
    like.shape = shape;
    like.dtype = like.dtype == FX_F64 ? FX_F64 : FX_F32;
    return replace(model, like, (origin){.module = module, .side = side}, err);
}

fx_status fx_overlay_factors(fx_model **result, const fx_model *aggregate, const fx_module *modules,
                             size_t count, fx_error *err)
{
    FX_TRY(overlay_new(result, aggregate, err));
    for (const fx_module *module = modules; module < modules + count; module++)
        for (fx_side side = FX_LEFT; !module->is_plain && side <= FX_RIGHT; side++)
            FX_TRY(replace_by_factor(*result, module, side, err));
    return FX_OK;
}
