/* Warns of a written model, and sums it up. */
#include "cli/output/summary.h"

#include <fnmatch.h>
#include <unistd.h>

#include "cli/input/history.h"
#include "cli/input/input.h"
#include "cli/output/destination.h"
#include "cli/session/allow.h"
#include "core/base/json.h"
#include "core/base/path.h"
#include "core/model/metadata.h"
#include "core/model/rearrange.h"
#include "plans/holdout.h"

#define TORCH_LOAD "torch.load(%s, weights_only=True)"
#define VIA_PRETRAINED(source)                                  \
    "model.load_state_dict(type(model).from_pretrained(" source \
    ", config=model.config).state_dict())"

/* Only names that PyTorch gave can go to load_state_dict. "%s" stands for the quoted path. */
static const char *line_for(const fx_model *model, const fx_format *format)
{
    bool nameless = fx_model_is_positional(model), foreign = fx_model_has_layer_names(model);
    if (format == &fx_format_pytorch && nameless)
        return "tensors = list(" TORCH_LOAD ".values())";
    if (format == &fx_format_pytorch && foreign)
        return "tensors = " TORCH_LOAD;
    if (format == &fx_format_npz && nameless)
        return "arrays = list(numpy.load(%s).values())";
    return format->python;
}

/* What a wrapper puts into the names of the module that it wraps. */
static void note_wrapper(const fx_model *model)
{
    size_t parallel = 0, compiled = 0;
    for (size_t i = 0; i < model->count; i++) {
        parallel += fx_starts_with(model->tensors[i].name, "module.");
        compiled += strstr(model->tensors[i].name, "_orig_mod.") != NULL;
    }
    if (compiled)
        puts("These are the names of a compiled model. For a plain one, add --rename _orig_mod.=");
    else if (parallel && parallel == model->count)
        puts(
            "These are the names of a DataParallel. For a plain model, add --strip-prefix module.");
}

static bool has_name_like(const fx_model *model, const char *glob)
{
    for (size_t i = 0; i < model->count; i++)
        if (fnmatch(glob, model->tensors[i].name, 0) == 0)
            return true;
    return false;
}

/* Only from_pretrained knows which names a class ties, which it no longer has, and which prefix it
 * adds. A model that has such names may still be of the user's own class. */
static const char *line_for_transformers(const fx_model *model, const cli_output *output)
{
    static const char *const embeddings[] = {"*embeddings.*", "*embed_tokens.weight", "*wte.weight",
                                             "*shared.weight", "*embed_in.weight"};
    bool is_likely = false;
    for (size_t i = 0; i < FX_COUNT(embeddings); i++)
        is_likely |= has_name_like(model, embeddings[i]);
    if (!is_likely || output->adapter_config || !fx_format_has_shards(output->format))
        return NULL;
    if (fx_needs_shards(model, output->max_shard_size))
        return VIA_PRETRAINED("%s");
    return output->format == &fx_format_pytorch
               ? VIA_PRETRAINED("None, state_dict=" TORCH_LOAD)
               : "import safetensors.torch; " VIA_PRETRAINED(
                     "None, state_dict=safetensors.torch.load_file(%s)");
}

static void print_python(const char *heading, const char *line, const char *path)
{
    fx_buf quoted = {0};
    fx_json_string(&quoted, path); /* A JSON string is a Python string too. */
    const char *place = strstr(line, "%s");
    printf("%s with:\n  %.*s%s%s\n", heading, (int)(place - line), line,
           cli_safe(fx_buf_text(&quoted)), place + 2);
    fx_buf_release(&quoted);
}

/* Prints nothing for a proto. */
static void print_load_line(const fx_model *model, const cli_output *output)
{
    const fx_model *template = output->template;
    if (template) {
        printf("Load it as you load %s.\n",
               cli_safe(template->folder ? template->folder : template->path));
        return;
    }
    if (output->format->python && has_name_like(model, "[1-9]_[A-Z]*.*")) {
        puts("These are the modules of a folder. To load them, save them --into that folder.");
        return;
    }
    fx_arena arena = {0};
    bool is_sharded = fx_needs_shards(model, output->max_shard_size);
    const char *line = is_sharded ? "transformers.modeling_utils.load_sharded_checkpoint(model, %s)"
                                  : line_for(model, output->format);
    line = output->adapter_config ? "model = peft.PeftModel.from_pretrained(model, %s)" : line;
    bool is_folder = is_sharded || output->adapter_config;
    const char *path = is_folder ? fx_path_parent(&arena, output->path) : output->path;
    bool has_loader = !is_sharded ||
                      fx_word_in(fx_path_base(output->path), "model.safetensors pytorch_model.bin");
    if (line && path && has_loader) {
        const char *first = line_for_transformers(model, output);
        if (first)
            print_python("Load it into a model of transformers", first, path);
        print_python(first ? "Load it into any other" : "Load it in Python", line, path);
        note_wrapper(model);
    }
    fx_arena_release(&arena);
}

void cli_warn_of_misleading_name(const cli_output *output)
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
    if (cli_looks_like_round(output->path))
        cli_log(CLI_WARNING,
                "'%s' is a file, and hides the history's round of that name; '%s history add' "
                "stores a round",
                output->path, fx_program());
}

/* `model` still has the dtypes that the sites have, even if the pipeline stores only float32. */
static fx_status check_trainable_init(cli_session *session, const fx_model *model,
                                      const cli_output *output, fx_error *err)
{
    const char *init;
    if (output->format != &fx_format_pbuf ||
        cli_state_path(session, "init", &init, &(fx_error){0}) != FX_OK ||
        !(fx_streq(init, output->path) || fx_path_same_file(init, output->path)) ||
        fx_find_holdouts(&session->plan, model, init, err) == FX_HOLDOUT_NONE)
        return FX_OK;
    return cli_refuse_unless_allowed(&session->args, "held-out", err);
}

static fx_status check_rate(const cli_args *args, const cli_output *output, fx_error *err)
{
    if (fx_pipeline_check_rate(&output->pipeline, output->base, output->residual, err) == FX_OK)
        return FX_OK;
    fx_error_prefix(err, "cannot save '%s'", output->path);
    return cli_refuse_unless_allowed(args, "low-rate", err);
}

fx_status cli_check_usable(cli_session *session, const fx_model *model, const cli_output *output,
                           fx_error *err)
{
    FX_TRY(check_rate(&session->args, output, err));
    if (!output->template)
        FX_TRY(cli_check_ordered(session, err));
    return check_trainable_init(session, model, output, err);
}

void cli_note_dropped(const fx_model *input, const cli_output *output)
{
    enum { MOST_NAMED = 4 };
    if (fx_metadata_matters(input) && !fx_metadata_get(input, FX_METADATA_MAP) &&
        !cli_holds_metadata(output))
        cli_log(CLI_INFO, "the metadata of '%s' is left out, since '%s' has no place for it",
                input->path, output->path);
    fx_line names = {""};
    if (input->folder)
        fx_line_add(&names, ", ", "the folder's other files");
    for (size_t i = 0; i < input->extra_count; i++) {
        const fx_extra *extra = &input->extras[i];
        if (extra->is_model)
            cli_log(CLI_INFO, "'%s' also holds '%s' (%s); --select takes that instead", input->path,
                    extra->name, extra->kind);
        if (i <= MOST_NAMED)
            fx_line_add(&names, ", ", "%.60s", i < MOST_NAMED ? extra->name : "and more");
    }
    if (names.text[0] && !input->unwritable && !output->template &&
        output->format != &fx_format_pbuf)
        cli_log(CLI_INFO, "only the weights are saved; --into '%s' keeps the rest: %s",
                input->folder ? input->folder : input->path, names.text);
}

bool cli_wants_summary(const cli_output *output)
{
    return !cli_is_quiet() && !cli_shares_descriptor(output, STDOUT_FILENO);
}

void cli_print_summary(const fx_model *model, const cli_output *output)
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
    fx_line overrun = fx_overrun_text(&output->overrun);
    if (overrun.text[0])
        printf("It takes %s.\n", cli_safe(overrun.text));
    print_load_line(model, output);
}
