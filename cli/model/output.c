/* Writes a command's model. */
#include "cli/model/output.h"

#include <sys/stat.h>
#include <unistd.h>

#include "cli/model/destination.h"
#include "cli/model/encryption.h"
#include "cli/model/load_line.h"
#include "core/base/json.h"
#include "core/base/path.h"
#include "core/model/metadata.h"
#include "core/model/rearrange.h"
#include "plans/holdout.h"

const cli_option opt_format = {"format", 0, "FORMAT", "%s (default: by the extension)",
                               .choice_at = fx_format_name};
const cli_option opt_recipient = {"recipient", 0, "KEY",
                                  "encrypt for this public key, or its file; may be repeated",
                                  .repeats = true};
const cli_option opt_flat = {"flat", .help = "PyTorch: write the bare state dict"};

const char *cli_output_path(const cli_args *args, const cli_option *option)
{
    const char *path = cli_value(args, option);
    return path && fx_streq(path, "-") ? "/dev/stdout" : path;
}

fx_status cli_choose_pipeline(cli_session *session, cli_output *output, fx_error *err)
{
    const char *spec = cli_value(&session->args, &opt_pipeline);
    output->from_spec = spec;
    if (spec) {
        fx_status st = fx_pipeline_parse(&output->pipeline, spec, &session->arena, err);
        /* Its key may open the input too, unless a plan's is there for that. */
        cli_offer_key_of(session, &output->pipeline);
        return fx_wrap(err, st, "--pipeline");
    }
    FX_TRY(cli_build_plan_pipeline(session, err));
    output->pipeline = session->planned.pipeline;
    return FX_OK;
}

static const fx_format *framework_format(const fx_plan *plan, const fx_model *model)
{
    const char *runner = fx_node_text(fx_node_find(plan->root, "task_runner.template"));
    if (model->count == 1 && fx_tensor_is_opaque(model->tensors))
        return &fx_format_xgboost;
    if (fx_model_is_positional(model) || fx_node_get(plan->root, "connector"))
        return &fx_format_npz;
    return fx_model_has_layer_names(model) && !(runner && strcasestr(runner, "torch"))
               ? &fx_format_keras
               : &fx_format_pytorch;
}

fx_status cli_settle_format(cli_session *session, const fx_model *model, cli_output *output,
                            fx_error *err)
{
    if (output->format)
        return FX_OK;
    output->format = framework_format(&session->plan, model);
    bool is_stream =
        fx_starts_with(output->path, "/dev/") || fx_outfile_descriptor(output->path) >= 0;
    if (output->format == &fx_format_keras && !is_stream)
        output->path = fx_arena_printf(&session->arena, "%s.h5", output->path); /* Keras insists. */
    return output->path ? FX_OK : fx_out_of_memory(err);
}

static fx_status settle_pipeline(const cli_session *session, cli_output *output, fx_error *err)
{
    if (!output->from_spec && session->planned.custom)
        return fx_fail_with_hint(err, FX_ERR_DATA,
                                 "choose one of fx's with 'fx model pack --pipeline'",
                                 "'%s' names the custom pipeline '%s', which fx cannot run",
                                 session->plan.source->path, session->planned.custom);
    if (output->pipeline.count == 0 && cli_has_encrypted_input(session))
        return fx_fail_with_hint(
            err, FX_ERR_USAGE, "give --pipeline encrypted, or --pipeline none to decrypt it",
            "the input is encrypted, and there is no plan to say what the output should be");
    if (!output->from_spec && !output->base)
        output->pipeline = fx_plan_state_pipeline(&session->plan, &output->pipeline);
    fx_step *step;
    return output->pipeline.count ? FX_OK : fx_pipeline_add(&output->pipeline, "none", &step, err);
}

static bool holds_secret_key(const char *path)
{
    char start[sizeof FX_SECRET_PREFIX] = "";
    fx_input input = {0};
    fx_error ignored;
    if (fx_path_is_file(path) && fx_input_open(&input, path, &ignored) == FX_OK)
        fx_input_read(&input, 0, start, sizeof start - 1, &ignored);
    fx_input_release(&input);
    return fx_streq(start, FX_SECRET_PREFIX);
}

fx_status cli_may_replace(const cli_session *session, const char *path, bool *replace,
                          fx_error *err)
{
    if (fx_outfile_descriptor(path) == STDOUT_FILENO && isatty(STDOUT_FILENO))
        return fx_fail_with_hint(err, FX_ERR_USAGE,
                                 "pipe it to another command, or name a file with -o",
                                 "a model is not text, and standard output is a terminal");
    if (holds_secret_key(path))
        return fx_fail_with_hint(err, FX_ERR_DATA, "choose another name with -o",
                                 "'%s' holds a key, and a model never replaces one", path);
    *replace = cli_has(&session->args, &opt_force);
    if (*replace || !fx_path_is_file(path) || fx_outfile_descriptor(path) >= 0)
        return FX_OK;
    *replace = cli_can_ask() && cli_agrees_to_replace(path);
    if (*replace)
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_DATA,
                             "give --force to replace it, or choose another name with -o",
                             "'%s' already exists", path);
}

static bool leads_to(const char *path, const struct stat *file)
{
    struct stat info;
    return stat(path, &info) == 0 && info.st_dev == file->st_dev && info.st_ino == file->st_ino;
}

/* A terminal or /dev/null keeps no model to spoil. */
static bool text_would_spoil(const cli_output *output, int descriptor)
{
    struct stat stream;
    return fstat(descriptor, &stream) == 0 && !S_ISCHR(stream.st_mode) &&
           leads_to(output->path, &stream);
}

fx_status cli_check_unspoiled(const cli_output *output, fx_error *err)
{
    if (!cli_has_logged() || !text_would_spoil(output, STDERR_FILENO))
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_USAGE, "leave out 2>&1, or give --no-warnings",
                             "the model in '%s' is spoiled, since messages went there too",
                             output->path);
}

fx_status cli_check_room_for_json(const cli_session *session, const cli_output *output,
                                  fx_error *err)
{
    if (!cli_has(&session->args, &opt_json) || !text_would_spoil(output, STDOUT_FILENO))
        return FX_OK;
    return fx_fail_with_hint(err, FX_ERR_USAGE, "leave out --json, or name another file with -o",
                             "--json and the model '%s' would both go to standard output",
                             output->path);
}

static void warn_of_misleading_name(const cli_output *output)
{
    const fx_format *by_name;
    fx_error ignored;
    if (fx_format_for_output(output->path, NULL, &by_name, &ignored) == FX_OK && by_name &&
        by_name != output->format)
        cli_log(CLI_WARNING,
                "'%s' is named like %s but holds %s, so a program that goes by the name will not "
                "load it; end the name in %.*s",
                output->path, by_name->name, output->format->name,
                (int)strcspn(output->format->extensions, " "), output->format->extensions);
}

/* `model` still has the dtypes that the sites have, even if the pipeline stores only float32. */
static void warn_of_untrainable_init(cli_session *session, const fx_model *model,
                                     const cli_output *output)
{
    const char *init;
    struct stat written;
    fx_error problem;
    if (output->format == &fx_format_pbuf && stat(output->path, &written) == 0 &&
        cli_state_path(session, "init", &init, &problem) == FX_OK && leads_to(init, &written) &&
        fx_find_holdouts(&session->plan, model, init, &problem) != FX_HOLDOUT_NONE)
        cli_log(CLI_WARNING, "%s; %s", problem.message, cli_with_flags(problem.hint).text);
}

static void warn_of_low_rate(const cli_output *output)
{
    const fx_value *bits = fx_pipeline_value(&output->pipeline, "bits");
    if (output->format == &fx_format_pbuf && !output->base && bits && bits->number < 1)
        cli_log(CLI_WARNING,
                "'%s' holds a whole model at under one bit a value, which few models survive; such "
                "rates are for 'fx model pack --base'",
                output->path);
}

fx_status cli_prepare_output(cli_session *session, const fx_model *model, cli_output *output,
                             fx_error *err)
{
    if (cli_has(&session->args, &opt_flat) && output->format != &fx_format_pytorch)
        return fx_fail(err, FX_ERR_USAGE, "--flat is for PyTorch output, and '%s' is %s",
                       output->path, output->format->name);
    FX_TRY(cli_settle_encryption(session, output, err));
    if (output->format == &fx_format_pbuf)
        FX_TRY(settle_pipeline(session, output, err));
    FX_TRY(cli_check_metadata(&session->args, output, err));
    FX_TRY(cli_entry_path(session, model, output, &output->entry_path, err));
    bool only_entry_exists = !fx_path_is_file(output->path) && fx_path_exists(output->entry_path);
    FX_TRY(cli_may_replace(session, only_entry_exists ? output->entry_path : output->path,
                           &output->replace, err));
    return cli_find_audience(session, output, err);
}

/* --metadata may name a round, which takes the place of the model's. */
static fx_status find_stored_round(cli_session *session, const fx_model *model,
                                   const json_t *metadata, cli_output *output, fx_error *err)
{
    fx_model *stored;
    FX_TRY(cli_view(session, model, &stored, err));
    FX_TRY(fx_metadata_update(stored, metadata, err));
    output->has_round =
        output->format == &fx_format_pbuf || (stored->has_round && cli_holds_round(output));
    output->round = stored->round;
    return FX_OK;
}

fx_status cli_write_prepared(cli_session *session, const fx_model *model, cli_output *output,
                             fx_error *err)
{
    fx_pack_options packing = {&output->pipeline, &session->audience, .base = output->base};
    fx_write_options options = {.ctx = &session->ctx,
                                .replace = output->replace,
                                .companion = output->companion,
                                .before_commit = output->before_commit,
                                .user = output->user,
                                .flat = cli_has(&session->args, &opt_flat),
                                .template = output->template,
                                .max_shard_size = output->max_shard_size,
                                .particulars = &packing};
    if (output->residual)
        fx_residual_attach(output->residual, &packing);
    json_t *metadata;
    fx_status st = cli_given_metadata(&session->args, &metadata, err);
    options.metadata = metadata;
    if (st == FX_OK)
        st = find_stored_round(session, model, metadata, output, err);
    if (st == FX_OK)
        st = fx_model_save(model, output->path, output->format, &options, &output->size, err);
    json_decref(metadata);
    FX_TRY(st);
    cli_warn_of_unused_keys(session, output);
    warn_of_misleading_name(output);
    warn_of_low_rate(output);
    warn_of_untrainable_init(session, model, output);
    return FX_OK;
}

fx_status cli_write_model(cli_session *session, const fx_model *model, cli_output *output,
                          fx_error *err)
{
    FX_TRY(cli_prepare_output(session, model, output, err));
    return cli_write_prepared(session, model, output, err);
}

bool cli_wants_summary(const cli_output *output)
{
    struct stat standard;
    return !cli_is_quiet() &&
           !(fstat(STDOUT_FILENO, &standard) == 0 && leads_to(output->path, &standard));
}

void cli_print_summary(const cli_session *session, const fx_model *model, const cli_output *output)
{
    bool packed = output->format == &fx_format_pbuf;
    uint64_t values = fx_model_values(model);
    if (!cli_wants_summary(output))
        return;
    cli_styled(stdout, CLI_GREEN, "%s", packed ? "Packed" : "Saved");
    printf(" %s (%s, %s): %s tensor%s, %s parameter%s",
           cli_safe(output->template ? output->path : output->entry_path),
           packed ? fx_pipeline_spec(&output->pipeline).text : output->format->name,
           cli_size(output->size).text, cli_count(model->count).text, fx_plural(model->count),
           cli_count(values).text, fx_plural(values));
    if (output->has_round)
        printf(", round %d", output->round);
    if (output->base)
        printf(", as a difference from %s", cli_safe(output->base->path));
    putchar('\n');
    cli_print_load_line(model, output, cli_has(&session->args, &opt_flat));
}
