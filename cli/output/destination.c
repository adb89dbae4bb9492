/* --format, --into, --max-shard-size and --metadata. */
#include "cli/output/destination.h"

#include "cli/input/input.h"
#include "cli/output/editing.h"
#include "cli/session/allow.h"
#include "core/base/json.h"
#include "core/base/path.h"
#include "core/formats/shards/adapter.h"
#include "core/formats/shards/shards.h"
#include "core/formats/torch/torch.h"
#include "core/model/leftovers.h"
#include "core/model/patchwork.h"
#include "core/model/rearrange.h"
#include "core/model/ties.h"

const cli_option opt_format = {"format", 0, "FORMAT", "%s (default: by the extension)",
                               .choice_at = fx_format_name};
const cli_option opt_flat = {"flat", .help = "PyTorch: write the bare state dict (the default)"};
const cli_option opt_into = {"into", 0, "TEMPLATE",
                             .help = "write a copy of this file or folder, with the new weights"};
const cli_option opt_max_shard_size = {"max-shard-size", 0, "SIZE",
                                       .help = "write a larger model as shards and their index"};
const cli_option opt_metadata = {"metadata", 0, "KEY=VALUE",
                                 "add this to the output's metadata; may be repeated",
                                 .repeats = true};

static fx_status open_template(cli_session *session, cli_output *output, fx_error *err)
{
    static const cli_option *const decided[] = {&opt_flat, &opt_max_shard_size, NULL};
    for (const cli_option *const *option = decided; *option; option++)
        if (cli_has(&session->args, *option))
            return fx_fail(err, FX_ERR_USAGE,
                           "--%s cannot go with --into: the template decides that",
                           (*option)->name);

    /* A reader's doubts are about what it leaves out, and a copy keeps all of that. */
    fx_context before = session->ctx;
    fx_model *template;
    session->ctx = (fx_context){.threads = before.threads};
    fx_status st =
        cli_open_reference(session, cli_value(&session->args, &opt_into), &template, err);
    session->ctx = before;
    FX_TRY(fx_wrap(err, st, "--into"));
    if (template->omission_count)
        return fx_fail_with_hint(err, FX_ERR_DATA, template->omissions->remedy,
                                 "'%s' of the template '%s' cannot be replaced: %s",
                                 template->omissions->name, template->path,
                                 template->omissions->cause);
    if (template->unwritable || fx_streq(template->format, fx_format_npy.name))
        return fx_fail_with_hint(
            err, FX_ERR_DATA, "leave out --into; --like takes the names and dtypes of this model",
            "the template '%s' is %s, which fx does not write", template->path,
            template->unwritable ? template->unwritable : "a lone array");
    output->template = template;
    FX_TRY(fx_format_for_output("", template->format, &output->format, err));
    if (output->format == &fx_format_pbuf)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "--like takes the names and dtypes of a proto",
                                 "the template '%s' is a proto, which holds only weights",
                                 template->path);
    return FX_OK;
}

static fx_status check_against_template(const cli_args *args, const cli_output *output,
                                        fx_error *err)
{
    const fx_model *template = output->template;
    const fx_format *named = NULL;
    const char *format = cli_value(args, &opt_format);
    if (format)
        FX_TRY(fx_format_for_output("", format, &named, err));
    else if (fx_format_for_output(output->path, NULL, &named, err) != FX_OK)
        named = NULL;
    if (named && named != output->format)
        return fx_fail_with_hint(err, FX_ERR_USAGE, "name the output as the template is named",
                                 "a copy of '%s' is %s, and '%s' asks for %s", template->path,
                                 output->format->name, format ? format : output->path, named->name);
    if (output->format->check_copy_name)
        FX_TRY(output->format->check_copy_name(template, output->path, err));
    if (!fx_template_is_folder(template))
        return FX_OK;
    if ((named && !format) || fx_ends_with(output->path, FX_INDEX_SUFFIX) ||
        (fx_path_exists(output->path) && !fx_path_is_folder(output->path)))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "name a folder with -o",
                                 "a copy of '%s' is a folder, and '%s' is not one",
                                 cli_value(args, &opt_into), output->path);
    const char *present = fx_folder_weights(output->path);
    if (present && !fx_streq(present, fx_path_base(template->path)))
        return fx_fail_with_hint(err, FX_ERR_DATA, "name another folder with -o",
                                 "'%s' has a model in '%s', which the copy would not replace",
                                 output->path, present);
    return FX_OK;
}

fx_status cli_choose_destination(cli_session *session, cli_output *output, fx_error *err)
{
    const cli_args *args = &session->args;
    if (cli_has(args, &opt_into)) {
        FX_TRY(open_template(session, output, err));
        return check_against_template(args, output, err);
    }
    FX_TRY(fx_format_for_output(output->path, cli_value(args, &opt_format), &output->format, err));
    if (!cli_has(args, &opt_max_shard_size))
        return FX_OK;
    double size = 0;
    FX_TRY(cli_bytes(args, &opt_max_shard_size, &size, err));
    output->max_shard_size = (uint64_t)FX_MAX(FX_MIN(size, (double)INT64_MAX), 1.0);
    if (!cli_can_be_file(output->path) || !fx_format_has_shards(output->format))
        return fx_fail_with_hint(err, FX_ERR_USAGE, "name a file such as DIR/model.safetensors",
                                 "shards are safetensors or PyTorch files, and '%s' is neither",
                                 output->path);
    return FX_OK;
}

/* A format that fills a copy of the template's file cannot change a dtype in it. */
static fx_status refuse_other_dtype(const fx_model *template, const fx_tensor *place,
                                    fx_dtype needed, fx_error *err)
{
    const char *dtype = fx_dtype_name(place->dtype);
    return fx_fail_with_hint(
        err, FX_ERR_DATA,
        FX_HINT("save the template again in %s, or give --dtype %s to round the model",
                fx_dtype_name(needed), dtype),
        "tensor '%s' is %s in '%s', and a copy of a %s file cannot hold it more precisely",
        place->name, dtype, template->path, template->format);
}

static fx_status check_fixed_dtypes(const fx_model *template, const char *asked, fx_error *err)
{
    const fx_tensor *narrowest = NULL;
    for (const fx_tensor *t = template->tensors; t < template->tensors + template->count; t++)
        if (fx_dtype_is_float(t->dtype) &&
            (!narrowest || fx_dtype_size(t->dtype) < fx_dtype_size(narrowest->dtype)))
            narrowest = t;
    fx_dtype dtype;
    if (!narrowest || (fx_dtype_find(asked, &dtype) && dtype == narrowest->dtype))
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_USAGE,
                             FX_HINT("save the template again in %s, or give --dtype %s", asked,
                                     fx_dtype_name(narrowest->dtype)),
                             "a copy of the %s file '%s' cannot have another dtype",
                             template->format, template->path);
}

static fx_status choose_dtypes(cli_session *session, fx_model *view, const cli_output *output,
                               fx_error *err)
{
    const char *asked = cli_value(&session->args, &opt_dtype);
    const fx_model *template = output->template;
    if (asked)
        return output->format->fill ? check_fixed_dtypes(template, asked, err)
                                    : cli_cast_floats(&session->args, view, err);
    const fx_tensor *rounded;
    FX_TRY(fx_view_keep_precision(view, &rounded, &session->ctx, err));
    return rounded && output->format->fill
               ? refuse_other_dtype(template, &template->tensors[rounded - view->tensors],
                                    rounded->dtype, err)
               : FX_OK;
}

static fx_status reconcile(cli_session *session, fx_model **model, const fx_model *template,
                           fx_error *err)
{
    fx_model *view, *completed;
    FX_TRY(cli_view(session, *model, &view, err));
    FX_TRY(fx_view_reconcile(view, template, &session->ctx, err));
    *model = view;
    if (fx_model_is_positional(view))
        return FX_OK;
    FX_TRY(cli_adopt(session, fx_model_add_leftovers(&completed, view, template, err), &completed,
                     err));
    return completed ? cli_view(session, completed, model, err) : FX_OK;
}

fx_status cli_fit_template(cli_session *session, fx_model **model, const cli_output *output,
                           fx_error *err)
{
    if (!output->template)
        return FX_OK;
    fx_status st = reconcile(session, model, output->template, err);
    if (st == FX_OK)
        st = fx_view_fit(*model, output->template, err);
    if (st == FX_OK)
        st = choose_dtypes(session, *model, output, err);
    return fx_wrap(err, st, "--into");
}

fx_status cli_complete_from_template(cli_session *session, fx_model **model,
                                     const cli_output *output, fx_error *err)
{
    const fx_model *template = output->template;
    fx_model *part;
    if (!template || (*model)->count >= template->count)
        return FX_OK;
    FX_TRY(cli_view(session, *model, &part, err));
    FX_TRY(fx_view_reconcile(part, template, &session->ctx, err));
    FX_TRY(fx_view_add_ties(part, template, err));
    fx_status named = fx_view_take_names(part, template, err);
    FX_TRY(fx_wrap(err, named, "--into"));
    return cli_adopt(session, fx_model_complete(model, part, template, err), model, err);
}

fx_status cli_entry_path(cli_session *session, const fx_model *model, const cli_output *output,
                         const char **path, fx_error *err)
{
    *path = output->path;
    if (fx_template_is_folder(output->template))
        *path = fx_path_join(&session->arena, *path, fx_path_base(output->template->path));
    else if (fx_needs_shards(model, output->max_shard_size))
        *path = fx_arena_printf(&session->arena, "%s" FX_INDEX_SUFFIX, *path);
    return *path ? FX_OK : fx_out_of_memory(err);
}

bool cli_holds_metadata(const cli_output *output)
{
    return output->format == &fx_format_safetensors ||
           (output->format == &fx_format_pbuf && output->pipeline.steps[0].stage->codec);
}

bool cli_is_adapter_folder(const cli_output *output)
{
    return output->format != &fx_format_pbuf &&
           fx_starts_with(fx_path_base(output->entry_path), FX_ADAPTER_WEIGHTS);
}

fx_status cli_settle_adapter_folder(cli_session *session, const fx_model *model, cli_output *output,
                                    fx_error *err)
{
    bool can_be_folder = fx_path_is_folder(output->path) ||
                         (cli_can_be_file(output->path) && !fx_path_exists(output->path));
    if (output->format || !can_be_folder || !fx_adapter_config_of(model))
        return FX_OK;
    output->format = &fx_format_safetensors;
    output->path = fx_path_join(&session->arena, output->path, FX_ADAPTER_WEIGHTS "safetensors");
    return output->path ? FX_OK : fx_out_of_memory(err);
}

/* A loader that finds a state_dict_ema, as timm's does, takes it over the state_dict. */
fx_status cli_check_old_weights(const cli_args *args, const fx_model *template, fx_error *err)
{
    for (size_t i = 0; template && i < template->extra_count; i++) {
        const fx_extra *extra = &template->extras[i];
        if (!extra->is_model)
            continue;
        fx_error_set(err, "the template '%s' also holds '%s' (%s), which would keep its old values",
                     template->path, extra->name, extra->kind);
        fx_error_hint(err, "leave out --into, and take each part with --select");
        return cli_refuse_unless_allowed(args, "old-weights", err);
    }
    return FX_OK;
}

bool cli_holds_round(const cli_output *output)
{
    if (output->format == &fx_format_pytorch)
        return !output->template || fx_torch_is_zip(output->template);
    return output->format == &fx_format_pbuf || output->format == &fx_format_safetensors;
}

fx_status cli_check_metadata(const cli_args *args, const cli_output *output, fx_error *err)
{
    cli_list given = cli_values(args, &opt_metadata);
    for (size_t i = 0; i < given.count; i++) {
        const char *entry = given.items[i];
        if (entry[0] == '=' || !strchr(entry, '=') || !fx_utf8_valid(fx_span_of(entry)))
            return fx_fail(err, FX_ERR_USAGE, "--metadata takes KEY=VALUE in UTF-8, not '%s'",
                           entry);
    }
    if (!given.count || cli_holds_metadata(output))
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_USAGE,
                             "write safetensors, or a proto with 'zstd', 'quantize' or 'encrypted'",
                             "'%s' has no place for --metadata", output->path);
}

fx_status cli_given_metadata(const cli_args *args, json_t **entries, fx_error *err)
{
    cli_list given = cli_values(args, &opt_metadata);
    *entries = given.count ? json_object() : NULL;
    for (size_t i = 0; i < given.count; i++) {
        const char *entry = given.items[i];
        size_t key_size = strcspn(entry, "=");
        if (json_object_setn_new(*entries, entry, key_size, json_string(entry + key_size + 1)))
            return fx_out_of_memory(err);
    }
    return FX_OK;
}
