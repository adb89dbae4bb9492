/* What a model's tensors show of the pipeline that packed them. */
#ifndef FX_PIPELINES_PBUF_PACKING_H
#define FX_PIPELINES_PBUF_PACKING_H

#include "pipelines/pbuf/compact.h"

typedef struct {
    fx_recipe recipe;
    bool mixed;     /* No one pipeline wrote them all; the recipe is that of the first. */
    bool lossy;     /* Any of them. */
    bool encrypted; /* All of them. */
    bool sealed;    /* fx wrote the file with its own stages, so every change to it shows. */
    bool travelled; /* Some tensor went through fx's stages alone, as in a federation's file. */
    bool compact;   /* It has format version 2. */
    fx_base_outline base; /* It `exists` for a difference. */
} fx_packing;

#endif
