/* Applies the editing options to views. */
#include "cli/output/editing.h"

#include "core/model/rearrange.h"

const cli_option opt_dtype = {"dtype", 0, "TYPE", "cast floats, rounding to nearest even",
                              .choices = "float16 bfloat16 float32 float64"};
const cli_option opt_include = {"include", 0, "GLOB", "keep only these tensors; may be repeated",
                                .repeats = true};
const cli_option opt_exclude = {"exclude", 0, "GLOB", "leave these tensors out; may be repeated",
                                .repeats = true};
const cli_option opt_strip_prefix = {"strip-prefix", 0, "TEXT",
                                     .help = "drop this from the start of names, such as module."};
const cli_option opt_add_prefix = {"add-prefix", 0, "TEXT", .help = "put this before every name"};

const cli_option opt_rename = {"rename", 0, "OLD=NEW",
                               "replace OLD anywhere in a name; may be repeated", .repeats = true};

/* Counts how many of the views each glob or rename missed. To miss them all is an error. */
typedef struct {
    const char *message;
    size_t views;
} doubt;

typedef struct {
    fx_arena *arena;
    doubt *doubts; /* Room for one about each glob and rename. */
    size_t count;
} tally;

static void count_warning(void *user, const char *message)
{
    tally *seen = user;
    doubt *found = seen->doubts, *end = found + seen->count;
    while (found < end && !fx_streq(found->message, message))
        found++;
    if (found == end && (found->message = fx_arena_strdup(seen->arena, message)))
        seen->count++;
    found->views++;
}

static fx_status rename_tensors(cli_list renames, fx_model *view, const fx_context *ctx,
                                fx_error *err)
{
    for (size_t i = 0; i < renames.count; i++) {
        char *replacement = fx_arena_strdup(&view->arena, renames.items[i]);
        if (!replacement)
            return fx_out_of_memory(err);
        const char *old = strsep(&replacement, "=");
        if (!replacement || !old[0])
            return fx_fail(err, FX_ERR_USAGE,
                           "--rename needs OLD=NEW, of which NEW may be empty, not '%s'",
                           renames.items[i]);
        fx_status st = fx_view_rename(view, old, replacement, ctx, err);
        FX_TRY(fx_wrap(err, st, "--rename %s", renames.items[i]));
    }
    return FX_OK;
}

static bool any_has_prefix(fx_model *const *views, size_t count, const char *prefix)
{
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < views[i]->count; j++)
            if (fx_starts_with(views[i]->tensors[j].name, prefix))
                return true;
    return false;
}

fx_status cli_select_tensors(cli_session *session, fx_model *const *views, size_t count,
                             fx_error *err)
{
    const cli_args *args = &session->args;
    cli_list include = cli_values(args, &opt_include), exclude = cli_values(args, &opt_exclude);
    cli_list renames = cli_values(args, &opt_rename);
    fx_selection selection = {{include.items, include.count},
                              {exclude.items, exclude.count},
                              cli_value(args, &opt_strip_prefix),
                              cli_value(args, &opt_add_prefix)};
    tally seen = {&session->arena,
                  FX_NEW(&session->arena, doubt, include.count + exclude.count + renames.count), 0};
    if (!seen.doubts)
        return fx_out_of_memory(err);
    if (selection.strip_prefix && !any_has_prefix(views, count, selection.strip_prefix))
        fx_warn(&session->ctx, "no tensor's name starts with '%s'", selection.strip_prefix);
    fx_context counting = {.warn = count_warning, .user = &seen};
    for (size_t i = 0; i < count; i++) {
        FX_TRY(fx_view_select(views[i], &selection, &counting, err));
        FX_TRY(rename_tensors(renames, views[i], &counting, err));
    }
    for (size_t i = 0; i < seen.count; i++)
        if (seen.doubts[i].views >= count)
            return fx_fail_with_hint(
                err, FX_ERR_DATA,
                FX_HINT("mend or remove that option; '%s model inspect' lists the names",
                        fx_program()),
                "%s", seen.doubts[i].message);
    return FX_OK;
}

fx_status cli_rename_tensors(cli_session *session, fx_model *view, fx_error *err)
{
    const cli_args *args = &session->args;
    const fx_context quiet = {0};
    fx_selection prefixes = {.strip_prefix = cli_value(args, &opt_strip_prefix),
                             .add_prefix = cli_value(args, &opt_add_prefix)};
    FX_TRY(fx_view_select(view, &prefixes, &quiet, err));
    return rename_tensors(cli_values(args, &opt_rename), view, &quiet, err);
}

fx_status cli_cast_floats(const cli_args *args, fx_model *view, fx_error *err)
{
    const char *name = cli_value(args, &opt_dtype);
    fx_dtype dtype;
    if (!name)
        return FX_OK;
    if (!fx_dtype_find(name, &dtype) || !fx_dtype_is_float(dtype) || dtype == FX_F8_E8M0)
        return fx_fail(
            err, FX_ERR_USAGE,
            "--dtype cannot be '%s'; it is one of: %s, or a float8 such as float8_e4m3fn", name,
            opt_dtype.choices);
    for (fx_tensor *tensor = view->tensors; tensor < view->tensors + view->count; tensor++) {
        /* A counter is an integer by nature, which a narrow float would spoil. */
        bool would_spoil = tensor->role == FX_ROLE_COUNTER && fx_dtype_size(dtype) < sizeof(float);
        if (fx_dtype_is_float(tensor->dtype) && !would_spoil)
            tensor->dtype = dtype;
    }
    return FX_OK;
}

void cli_keep_float64(const fx_model *model, cli_output *output)
{
    bool has_float64 = false;
    for (size_t i = 0; i < model->count; i++)
        has_float64 |= model->tensors[i].dtype == FX_F64;
    for (size_t i = 0; has_float64 && !output->from_spec && i < output->pipeline.count; i++) {
        fx_step *step = &output->pipeline.steps[i];
        const fx_value *narrow = fx_step_value(step, "narrow");
        if (narrow)
            step->values[narrow - step->values] = (fx_value){0};
    }
}
