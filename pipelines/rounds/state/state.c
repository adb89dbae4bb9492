/* Decides from exact facts whether a step repeats the last one, follows it, or is refused. */
#include "pipelines/rounds/state/state.h"

void fx_state_infer_round(fx_state_record *step, const fx_model *base)
{
    if (step->has_round || !base->has_round)
        return;
    step->has_round = step->is_inferred = true;
    step->round = fx_round_after(base->round);
}

static bool is_same_step(const fx_state_record *next, const fx_state_record *last)
{
    if (!last->step || next->base != last->base)
        return false;
    if (!last->inputs) /* Release 2's optimizer knew its base alone. */
        return true;
    if (next->is_inferred && !last->has_round)
        return next->inputs == last->inputs;
    return next->has_round ? last->has_round && next->round == last->round
                           : next->inputs == last->inputs;
}

/* True if the base has moved on since the last step, and the inputs are still that step's. */
static bool has_stale_inputs(const fx_state_record *next, const fx_state_record *last)
{
    return next->is_inferred && last->has_round && next->round > last->round &&
           next->base != last->base && next->inputs == last->inputs;
}

/* True if the base has changed only because the last run of this very step wrote over it. */
static bool has_replaced_base(const fx_state *next, const fx_state *last)
{
    fx_state_record as_it_was = next->record;
    as_it_was.base = last->record.base;
    return next->before[FX_PART_BASE] && next->record.base != last->record.base &&
           next->record.inputs == last->record.inputs && is_same_step(&as_it_was, &last->record);
}

static const char *name_of(const fx_state *state)
{
    return state->file ? state->file->path : "the state";
}

/* What is dropped is read too: a damaged file must not be replaced without a word. */
static fx_status check_dropped(const fx_model *part, const fx_model *kept, const fx_context *ctx,
                               fx_error *err)
{
    fx_status st = part && part != kept ? fx_walk(part, &(fx_visitor){0}, ctx, err) : FX_OK;
    if (st == FX_ERR_DATA)
        fx_error_hint(err, "restore it, or name a new file to start afresh");
    return st;
}

fx_status fx_state_follow(fx_state *next, const fx_state *last, const fx_context *ctx,
                          fx_error *err)
{
    fx_state_record *now = &next->record;
    if (now->has_round && last->record.has_round && now->round < last->record.round)
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "go on from that round, or start afresh with a new state",
            "round %d cannot follow round %d, which %s%s%s has reached", now->round,
            last->record.round, last->file ? "'" : "", name_of(last), last->file ? "'" : "");
    if (has_stale_inputs(now, &last->record)) {
        if (!next->before[FX_PART_BASE])
            return fx_fail_with_hint(
                err, FX_ERR_DATA, FX_HINT("give what was trained in round %d", now->round),
                "the input is still that of round %d, which '%s' has behind it", last->record.round,
                name_of(last));
        now->round = last->record.round;
    }
    if (has_replaced_base(next, last)) {
        if (!last->before[FX_PART_BASE])
            return fx_fail_with_hint(err, FX_ERR_DATA, "give the sites' models of the next round",
                                     "'%s' has taken the step for these sites already",
                                     name_of(last));
        next->before[FX_PART_BASE] = last->before[FX_PART_BASE];
        now->base = last->record.base;
    }
    next->is_repeat = is_same_step(now, &last->record);
    now->step = last->record.step + !next->is_repeat;
    for (fx_part p = FX_PART_BASE + 1; p < FX_PARTS; p++)
        next->before[p] = next->is_repeat ? last->before[p] : last->after[p];
    for (fx_part p = 0; last->file && p < FX_PARTS; p++) {
        FX_TRY(check_dropped(last->before[p], next->before[p], ctx, err));
        FX_TRY(check_dropped(last->after[p], next->before[p], ctx, err));
    }
    return FX_OK;
}

/* The first tensor of `these` that `those` lacks, or has in another shape. */
static const fx_tensor *first_misfit(const fx_model *these, const fx_model *those, bool only_floats)
{
    for (const fx_tensor *tensor = these->tensors; tensor < these->tensors + these->count;
         tensor++) {
        const fx_tensor *found = fx_model_find(those, tensor->name);
        if (found ? !fx_tensor_same_shape(found, tensor)
                  : !only_floats || fx_dtype_is_float(tensor->dtype))
            return tensor;
    }
    return NULL;
}

fx_status fx_state_check_part(const fx_model *part, const fx_model *model, fx_error *err)
{
    const fx_tensor *lacking = part ? first_misfit(model, part, true) : NULL;
    const fx_tensor *misfit = lacking || !part ? lacking : first_misfit(part, model, false);
    if (!misfit)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA, "give each model a state of its own",
                             "'%s' was kept for another model: it has %s tensor '%s' %s",
                             part->path, lacking ? "no" : "the further", misfit->name,
                             fx_tensor_shape_label(misfit).text);
}
