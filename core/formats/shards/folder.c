/* What lies in a Hugging Face folder. */
#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/base/path.h"
#include "core/formats/shards/shards.h"

enum {
    DEEPEST = 8,       /* A link can lead back into the folder. */
    DEEPEST_MODEL = 3, /* As in the cache's snapshots/REVISION/unet. */
};

static const char whole[] = "model", adapter[] = "adapter", diffusion[] = "diffusion";

/* In the order in which transformers tries them. */
static const struct {
    const char *name, *kind;
} standard[] = {
    {"model.safetensors", whole},
    {"model.safetensors" FX_INDEX_SUFFIX, whole},
    {"pytorch_model.bin", whole},
    {"pytorch_model.bin" FX_INDEX_SUFFIX, whole},
    {"adapter_model.safetensors", adapter},
    {"adapter_model.bin", adapter},
    {"diffusion_pytorch_model.safetensors", diffusion},
    {"diffusion_pytorch_model.safetensors" FX_INDEX_SUFFIX, diffusion},
    {"diffusion_pytorch_model.bin", diffusion},
    {".metadata", "distributed"},
};

size_t fx_weights_rank(const char *name)
{
    size_t rank = 0;
    while (rank < FX_COUNT(standard) && !fx_streq(standard[rank].name, name))
        rank++;
    return rank;
}

const char *fx_weights_kind(const char *name)
{
    size_t rank = fx_weights_rank(name);
    return rank < FX_COUNT(standard) ? standard[rank].kind : NULL;
}

const char *fx_folder_weights(const char *folder)
{
    for (size_t i = 0; i < FX_COUNT(standard); i++) {
        char path[PATH_MAX];
        if (snprintf(path, sizeof path, "%s/%s", folder, standard[i].name) < PATH_MAX &&
            fx_path_is_file(path))
            return standard[i].name;
    }
    return NULL;
}

static bool matches_any(const char *name, const char *const *globs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(globs[i], name, 0) == 0)
            return true;
    return false;
}

bool fx_folder_file_is_earlier(const char *name)
{
    return fx_starts_with(name, "checkpoint-");
}

bool fx_folder_file_describes_model(const char *name)
{
    static const char *const globs[] = {
        "*config.json",   "config_*.json",   "modules.json",       "model_index.json", "*.py",
        "LICEN[CS]E*",    "NOTICE*",         "*tokenizer*",        "*vocab*",          "merges.txt",
        "*_tokens*.json", "normalizer.json", "chat_template.json", "*.jinja",          "*.model",
        "*.spm",          "*.tiktoken",      "tekken.json",        "bpe.codes",        "dict.txt",
    };
    return !fx_folder_file_is_earlier(name) &&
           matches_any(fx_path_base(name), globs, FX_COUNT(globs));
}

static bool is_model(const char *name)
{
    /* Shards, the same weights for another loader, and the state of a Trainer. */
    static const char *const others[] = {
        "*-[0-9]*-of-[0-9]*", "*model.*.*", "consolidated*", "optimizer*",
        "scheduler*",         "scaler*",    "rng_state*",    "*_states.pt",
        "training_args.bin",  "openvino*",  "ggml*",
    };
    const char *base = fx_path_base(name);
    if (fx_starts_with(name, "optimizer"))
        return false;
    bool may_hold_weights = fx_ends_with(base, ".safetensors") ||
                            (fx_word_in(fx_path_extension(base), ".bin .pt .pth .ckpt") &&
                             !fx_folder_file_describes_model(base));
    return fx_weights_kind(base) ||
           (may_hold_weights && !matches_any(base, others, FX_COUNT(others)));
}

/* As model.fp16.safetensors, which may be all that was downloaded. */
static bool is_variant(const char *name)
{
    static const char *const globs[] = {"*model.*.safetensors", "*model.*.bin"};
    return matches_any(fx_path_base(name), globs, FX_COUNT(globs)) &&
           !strstr(fx_path_base(name), "-of-");
}

static bool looks_like_weights(const char *name)
{
    const char *extension = fx_path_extension(name);
    if (fx_streq(extension, ".bin"))
        return strstr(fx_path_base(name), "model") != NULL;
    return fx_ends_with(name, FX_INDEX_SUFFIX) ||
           fx_word_in(extension, ".safetensors .h5 .msgpack .onnx .gguf .ot .tflite");
}

typedef struct {
    const char *root;
    fx_arena *arena;
    fx_folder_files *others, *weights;
    fx_error *err;
    bool is_shallow;
} listing;

static fx_status list_folder(const listing *l, const char *prefix, int depth);

static fx_status list_entry(const listing *l, const char *prefix, const char *entry, int depth)
{
    const char *name = fx_arena_printf(l->arena, "%s%s", prefix, entry);
    const char *path = name ? fx_path_join(l->arena, l->root, name) : NULL;
    if (!path)
        return fx_out_of_memory(l->err);
    if (fx_path_is_folder(path)) {
        if (fx_streq(entry, "lost+found") || (l->is_shallow && depth == DEEPEST_MODEL))
            return FX_OK;
        const char *inner = fx_arena_printf(l->arena, "%s/", name);
        return inner ? list_folder(l, inner, depth + 1) : fx_out_of_memory(l->err);
    }
    fx_folder_files *list = looks_like_weights(name) ? l->weights : l->others;
    const char **names = fx_arena_grow(l->arena, list->names, list->count, sizeof *names);
    if (!names)
        return fx_out_of_memory(l->err);
    names[list->count++] = name;
    list->names = names;
    return FX_OK;
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.' || fx_weights_kind(entry->d_name);
}

static fx_status list_folder(const listing *l, const char *prefix, int depth)
{
    const char *path = fx_arena_printf(l->arena, "%s/%s", l->root, prefix);
    if (!path)
        return fx_out_of_memory(l->err);
    if (depth > DEEPEST)
        return fx_fail_with_hint(l->err, FX_ERR_DATA, "check it for a link that leads in a circle",
                                 "'%s' is more than %d folders deep", path, DEEPEST);
    struct dirent **entries;
    int count = scandir(path, &entries, is_visible, alphasort);
    if (count < 0)
        return fx_fail_errno(l->err, FX_ERR_DATA, "cannot list '%s'", path);
    fx_status st = FX_OK;
    for (int i = 0; i < count; i++) {
        if (st == FX_OK)
            st = list_entry(l, prefix, entries[i]->d_name, depth);
        free(entries[i]);
    }
    free(entries);
    return st;
}

fx_status fx_folder_list(const char *folder, fx_arena *arena, fx_folder_files *others,
                         fx_folder_files *weights, fx_error *err)
{
    *others = *weights = (fx_folder_files){0};
    return list_folder(&(listing){folder, arena, others, weights, err, false}, "", 0);
}

fx_status fx_folder_models(const char *folder, fx_arena *arena, fx_folder_files *models,
                           fx_error *err)
{
    fx_folder_files all = {0};
    FX_TRY(list_folder(&(listing){folder, arena, &all, &all, err, true}, "", 0));
    *models = (fx_folder_files){all.names, 0};
    for (size_t i = 0; i < all.count; i++)
        if (is_model(all.names[i]))
            models->names[models->count++] = all.names[i];
    for (size_t i = 0, standard_count = models->count; !standard_count && i < all.count; i++)
        if (is_variant(all.names[i]))
            models->names[models->count++] = all.names[i];
    return FX_OK;
}
