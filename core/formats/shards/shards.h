/* A model in several files, as Hugging Face keeps one: shards, their index, and their folder. */
#ifndef FX_CORE_FORMATS_SHARDS_SHARDS_H
#define FX_CORE_FORMATS_SHARDS_SHARDS_H

#include "core/formats/format.h"

#define FX_INDEX_SUFFIX ".index.json"

/* Zero unless the model was read from an index, or from a folder of modules. */
size_t fx_shard_count(const fx_model *model);
/* `name` is the shard's in the index. */
const fx_model *fx_shard_at(const fx_model *model, size_t position, const char **name);

/* The model's name for a tensor of that shard; NULL if memory runs out. */
const char *fx_shard_tensor_name(const fx_model *model, size_t position, const fx_tensor *tensor,
                                 fx_arena *arena);

/* Files of one kind are one model in several formats, and a loader takes that of the lowest rank.
 * The kind is NULL for a name that no loader looks for. Kinds can be compared as pointers. */
const char *fx_weights_kind(const char *name);
size_t fx_weights_rank(const char *name);
/* True within one of a Trainer's checkpoints. */
bool fx_folder_file_is_earlier(const char *name);

/* The name of the file that holds the folder's model, or NULL. */
const char *fx_folder_weights(const char *folder);

/* True for a config, a tokenizer, a model's code and its licence. Any other file may be a record of
 * one site's training. `name` is as seen from the folder. */
bool fx_folder_file_describes_model(const char *name);

typedef struct {
    const char **names; /* As seen from the folder. */
    size_t count;
} fx_folder_files;

/* Lists in order what belongs with the weights, and what looks like weights itself. Hidden files
 * are in neither list. */
fx_status fx_folder_list(const char *folder, fx_arena *arena, fx_folder_files *others,
                         fx_folder_files *weights, fx_error *err);

/* Lists each file, at any depth, that is a model or the index of one. */
fx_status fx_folder_models(const char *folder, fx_arena *arena, fx_folder_files *models,
                           fx_error *err);
/* Reads files as one model. The tensors of 2_Dense/model.safetensors start with "2_Dense.". */
fx_status fx_modules_read(fx_model *model, fx_folder_files files, const fx_read_options *options,
                          fx_error *err);

#endif
