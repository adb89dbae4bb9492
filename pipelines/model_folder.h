/* A folder is one model, or it is refused with a list of those that it holds. */
#ifndef FX_PIPELINES_MODEL_FOLDER_H
#define FX_PIPELINES_MODEL_FOLDER_H

#include "core/formats/format.h"

/* For a new model whose path is a folder. */
fx_status fx_model_read_folder(fx_model *model, const fx_read_options *options, fx_error *err);

#endif
