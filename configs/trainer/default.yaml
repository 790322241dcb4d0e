# Arguments of Lightning's Trainer. Others can be set too, as in trainer.max_steps=100.
accelerator: auto
devices: 1
precision: auto # bf16-mixed where the hardware has it, or else 32-true; or one of those, or 16-mixed
log_every_n_steps: 10
num_sanity_val_steps: 0
enable_model_summary: false
