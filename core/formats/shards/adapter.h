/* PEFT's folder. Its config gives the factors their scale, so a model that is read from there takes
 * it along in its metadata, under the name of the file. */
#ifndef FX_CORE_FORMATS_SHARDS_ADAPTER_H
#define FX_CORE_FORMATS_SHARDS_ADAPTER_H

#include "core/model/model.h"

#define FX_ADAPTER_CONFIG "adapter_config.json"
/* The weights have the extension of their format. */
#define FX_ADAPTER_WEIGHTS "adapter_model."

enum { FX_LARGEST_ADAPTER_CONFIG = 1 << 20 };

/* If the model is the file of weights in such a folder, reads the config into its metadata. */
fx_status fx_adapter_take_config(fx_model *model, fx_error *err);
/* The text of the config that a model carries, or NULL. */
const char *fx_adapter_config_of(const fx_model *model);
/* The file that this came from: the folder's config, or else the model's own. NULL if memory runs
 * out. */
const char *fx_adapter_config_source(const fx_model *model, fx_arena *arena);

#endif
