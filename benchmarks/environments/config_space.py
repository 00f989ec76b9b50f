"""A described space as ConfigSpace has it, for SMAC and DEHB."""

from ConfigSpace import Categorical, ConfigurationSpace, Float, InCondition, Integer


def configuration_space(space, seed):
    made = ConfigurationSpace(seed=seed)
    for name, each in space.items():
        if "options" in each:
            made.add(Categorical(name, each["options"]))
        else:
            made.add((Integer if each["integer"] else Float)(name, (each["low"], each["high"]), log=each["log"]))
    for name, each in space.items():
        for parent, values in each["when"].items():
            made.add(InCondition(made[name], made[parent], values))
    return made
