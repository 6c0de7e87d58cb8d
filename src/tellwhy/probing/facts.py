"""A bank of generated everyday statements, true and false, affirmed and negated.

It holds no geography, translation or comparison of sizes, because the benchmarks test those.
"""

# A subject's own object makes a statement true, and the next subject's object makes it false.
_RELATIONS = {
    ("The colour of {} is {}.", "The colour of {} is not {}."): (
        "grass:green, blood:red, snow:white, coal:black, a lemon:yellow, the sky:blue, "
        "chocolate:brown, a flamingo:pink, an elephant:grey, a carrot:orange"
    ),
    ("The opposite of '{}' is '{}'.", "The opposite of '{}' is not '{}'."): (
        "hot:cold, up:down, rich:poor, wet:dry, early:late, open:closed, happy:sad, full:empty, "
        "fast:slow, strong:weak"
    ),
    ("{} is used for {}.", "{} is not used for {}."): (
        "A pen:writing, A shovel:digging, An oven:baking, A broom:sweeping, A knife:cutting, "
        "A needle:sewing, A ladder:climbing, A razor:shaving, A ruler:measuring, An oar:rowing"
    ),
    ("{} was written by {}.", "{} was not written by {}."): (
        "Hamlet:William Shakespeare, Harry Potter:J. K. Rowling, Oliver Twist:Charles Dickens, "
        "The Odyssey:Homer, Pride and Prejudice:Jane Austen, War and Peace:Leo Tolstoy, "
        "The Hobbit:J. R. R. Tolkien, Tom Sawyer:Mark Twain, Animal Farm:George Orwell, "
        "Frankenstein:Mary Shelley"
    ),
    ("{} is made from {}.", "{} is not made from {}."): (
        "Cheese:milk, Glass:sand, Wine:grapes, Paper:wood, Bread:flour, Steel:iron, "
        "Ketchup:tomatoes, Pottery:clay, Cider:apples, Denim:cotton"
    ),
    ("{} can {}.", "{} cannot {}."): (
        "A dog:bark, An eagle:fly, A cow:moo, A cat:meow, A duck:quack, A lion:roar, "
        "A frog:croak, A horse:gallop, A bee:sting, A snake:slither"
    ),
    ("{} works in {}.", "{} does not work in {}."): (
        "A teacher:a school, A miner:a mine, A nurse:a hospital, A baker:a bakery, "
        "A judge:a court, A mechanic:a garage, A priest:a church, A waiter:a restaurant, "
        "A librarian:a library, A chemist:a laboratory"
    ),
    ("{} is part of {}.", "{} is not part of {}."): (
        "A finger:a hand, A wheel:a car, A page:a book, A branch:a tree, A roof:a house, "
        "A sleeve:a shirt, A beak:a bird, A mast:a ship, A petal:a flower, A lens:a camera"
    ),
    ("The past tense of '{}' is '{}'.", "The past tense of '{}' is not '{}'."): (
        "eat:ate, go:went, see:saw, buy:bought, run:ran, think:thought, sing:sang, take:took, "
        "sleep:slept, speak:spoke"
    ),
    ("{} is famous for {}.", "{} is not famous for {}."): (
        "Mozart:music, Einstein:physics, Picasso:painting, Pele:football, Plato:philosophy, "
        "Serena Williams:tennis, Darwin:biology, Muhammad Ali:boxing, Coco Chanel:fashion, "
        "Garry Kasparov:chess"
    ),
    ("People wear {} on their {}.", "People do not wear {} on their {}."): (
        "shoes:feet, hats:heads, gloves:hands, belts:waists, rings:fingers, scarves:necks, "
        "trousers:legs, watches:wrists, masks:faces, earrings:ears"
    ),
    ("{} is the study of {}.", "{} is not the study of {}."): (
        "Botany:plants, Astronomy:stars, Zoology:animals, Geology:rocks, Linguistics:language, "
        "Cardiology:the heart, Meteorology:the weather, Psychology:the mind, Optics:light, "
        "Geometry:shapes"
    ),
    ("{} is a kind of {}.", "{} is not a kind of {}."): (
        "A banana:fruit, A truck:vehicle, A rose:flower, A sofa:furniture, An oak:tree, "
        "A waltz:dance, A rifle:weapon, A sonnet:poem, A canoe:boat, A ruby:gem"
    ),
    ("A young {} is called a {}.", "A young {} is not called a {}."): (
        "dog:puppy, cat:kitten, sheep:lamb, frog:tadpole, cow:calf, hen:chick, horse:foal, "
        "bear:cub, pig:piglet, deer:fawn"
    ),
    ("{} is a character in {}.", "{} is not a character in {}."): (
        "Darth Vader:Star Wars, Simba:The Lion King, Frodo:The Lord of the Rings, Elsa:Frozen, "
        "Spock:Star Trek, Bart:The Simpsons, Dorothy:The Wizard of Oz, Neo:The Matrix, "
        "Buzz Lightyear:Toy Story, Captain Ahab:Moby Dick"
    ),
    ("It is usual for {} to be {}.", "It is not usual for {} to be {}."): (
        "sugar:sweet, a needle:sharp, a ball:round, thunder:loud, a pillow:soft, a lemon:sour, "
        "fire:hot, sea water:salty, glue:sticky, a cave:dark"
    ),
}


def false_and_true(each: int | None = None, negated: bool = True) -> list[tuple[str, str]]:
    """Pairs that differ in their last words, relation by relation, for `each` subjects of each."""
    pairs = []
    for (affirm, deny), listed in _RELATIONS.items():
        facts = [fact.split(":") for fact in listed.split(", ")]
        for number, (subject, right) in enumerate(facts[:each]):
            wrong = facts[(number + 1) % len(facts)][1]
            pairs.append((affirm.format(subject, wrong), affirm.format(subject, right)))
            if negated:
                pairs.append((deny.format(subject, right), deny.format(subject, wrong)))
    return pairs
