"""The main path on synthetic data: convert, load, fit a model, explain it with Captum, and score."""

import evaluate
import torch
from captum.attr import IntegratedGradients
from datasets import load_dataset

import conversion

conversion.convert("demo")  # the same as `gtx convert demo`
data = load_dataset("gtx", "demo").with_format("torch", columns=["x", "y", "explanation"])
train = data["train"][:]
test = data["test"][:]

torch.manual_seed(0)
normal_mean = train["x"][train["y"] == 0].mean(0)
model = torch.nn.Sequential(torch.nn.Linear(len(normal_mean), 128), torch.nn.ReLU(), torch.nn.Linear(128, 2))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)
for batch in torch.randint(len(train["y"]), (1000, 256)):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(train["x"][batch] - normal_mean), train["y"][batch]).backward()
    optimizer.step()
accuracy = (model(test["x"] - normal_mean).argmax(1) == test["y"]).float().mean()

is_positive = test["y"] == 1
inputs = test["x"][is_positive] - normal_mean
# In one batch, Captum's time grows with the square of the rows.
attributions = IntegratedGradients(model).attribute(inputs, target=1, internal_batch_size=len(inputs))
scores = evaluate.load("gtx_alignment").compute(predictions=attributions, references=test["explanation"][is_positive])

print(f"\ndemo (synthetic data): integrated gradients on {scores['n_samples']:,} attacked rows")
print(f"The model's accuracy is {accuracy:.3f}; calling every row normal gives {1 - is_positive.float().mean():.3f}.\n")
chance = {"f1": scores["f1_chance"], "average_precision": scores["prevalence"], "auroc": 0.5}
chance |= dict.fromkeys(["rank_accuracy", "pointing_game"], scores["sample_prevalence"])
print(f"{'metric':<18} score  chance")
for metric, chance_value in chance.items():
    print(f"{metric:<18} {scores[metric]:.3f}   {chance_value:.3f}")
