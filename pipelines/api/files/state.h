/* What state files and the rounds of a history share. */
#ifndef FX_PIPELINES_API_FILES_STATE_H
#define FX_PIPELINES_API_FILES_STATE_H

#include "pipelines/api/snapshot.h"

/* Reads an open file into memory. */
fx_status fx_state_read(fx_snapshot **model, const fx_pipe *pipe, const fx_model *file,
                        fx_error *err);

#endif
