/* Only names that PyTorch gave can go to load_state_dict; other tensors are just loaded. */
#include "cli/output/load_line.h"

#include "core/base/json.h"
#include "core/base/path.h"
#include "core/model/rearrange.h"

#define TORCH_LOAD "torch.load(%s, weights_only=True)"

/* "%s" stands for the quoted path. */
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

void cli_print_load_line(const fx_model *model, const cli_output *output)
{
    const fx_model *template = output->template;
    if (template) {
        printf("Load it as you load %s.\n",
               cli_safe(template->folder ? template->folder : template->path));
        return;
    }
    fx_arena arena = {0};
    bool is_sharded = fx_needs_shards(model, output->max_shard_size);
    const char *line = is_sharded ? "transformers.modeling_utils.load_sharded_checkpoint(model, %s)"
                                  : line_for(model, output->format);
    const char *path = is_sharded ? fx_path_parent(&arena, output->path) : output->path;
    bool has_loader = !is_sharded ||
                      fx_word_in(fx_path_base(output->path), "model.safetensors pytorch_model.bin");
    if (line && path && has_loader) {
        fx_buf quoted = {0};
        fx_json_string(&quoted, path); /* A JSON string is a Python string too. */
        const char *place = strstr(line, "%s");
        printf("Load it in Python with:\n  %.*s%s%s\n", (int)(place - line), line,
               cli_safe(fx_buf_text(&quoted)), place + 2);
        fx_buf_release(&quoted);
        note_wrapper(model);
    }
    fx_arena_release(&arena);
}
